"""A dataset's project in Label Studio."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flawgate.artifacts.digests import compute_checksum
from flawgate.dataset.versions import Dataset, version_file
from flawgate.errors import FlawgateError
from flawgate.labelling.client import Client
from flawgate.labelling.layout import with_classes
from flawgate.labelling.tasks import Pick, Picture, Tasks, new_task, sort_tasks

# Label Studio takes 100 files and 250 MB in one request.
_FILES_PER_UPLOAD, _BYTES_PER_UPLOAD = 25, 32 * 2**20
# Whole tasks take twice as long to list. The one list selects the fields of their annotations too.
_TASK_FIELDS = "id,data,meta,draft_exists,annotations,result,was_cancelled,ground_truth,updated_at,created_at"


class Project:
    """Looks the project up, and creates nothing until `prepare`."""

    def __init__(self, client: Client, dataset: Dataset, title: str | None) -> None:
        if not dataset.version:
            raise FlawgateError("There is no data yet. Use `flawgate import`, or `dvc pull data.dvc`.")
        self._client, self._sdk = client, client.sdk
        # The same in every checkout and pod, and another for each line that shares the server.
        own_name = f"flawgate {compute_checksum(version_file(dataset.directory, 1).read_bytes())[:8]}"
        self._title = title or own_name
        self._mark = None if title else f"[{own_name}]"
        self._found = self._find()

    @property
    def title(self) -> str:
        return self._found["title"] if self._found else self._title

    @property
    def url(self) -> str | None:
        return f"{self._client.url}/projects/{self._found['id']}" if self._found else None

    def tasks(self) -> Tasks:
        if not self._found:
            return sort_tasks([])
        query = {"project": self._id, "fields": "all", "include": _TASK_FIELDS}
        return sort_tasks(self._client.pages(self._sdk.tasks.list, "total", **query))

    def prepare(self, classes: Sequence[str]) -> None:
        """Makes the project if need be, and adds the classes that its config lacks."""
        if not self._found:
            description = f"Draw a box around each defect. Submit a good part with none. {self._mark or ''}"
            self._sdk.projects.create(title=self._title, description=description)
            # Of two that were made at one moment, both makers take the older.
            self._found = self._find()
        if config := with_classes(self._sdk.projects.get(self._id).label_config, classes, self.title):
            self._sdk.projects.update(self._id, label_config=config)

    def add(self, picks: Iterable[tuple[Pick, Picture]]) -> None:
        """A task is made only once its image is there, and together with its boxes."""
        for chunk in _chunks(picks):
            files = {pick.ticket.image_id + picture.suffix: picture.content for pick, picture in chunk}
            paths = self._client.upload(self._id, files)
            tasks = [new_task(*pair, paths[name]) for pair, name in zip(chunk, files, strict=True)]
            self._sdk.projects.import_tasks(self._id, request=tasks)

    def drop_twins(self, tasks: Tasks) -> None:
        if spare := [id_ for task in tasks.by_image.values() for id_ in task.spare_ids]:
            selection = {"all": False, "included": spare}
            self._sdk.actions.create(id="delete_tasks", project=self._id, selected_items=selection)

    @property
    def _id(self) -> int:
        assert self._found
        return self._found["id"]

    def _find(self) -> dict[str, Any] | None:
        """The mark in its description finds a project that has been renamed."""
        listed = self._client.pages(self._sdk.projects.list, "count", include="id,title,description")
        fits = [
            project
            for project in listed
            if project["title"] == self._title
            or (self._mark and self._mark in (project["description"] or ""))
        ]
        return min(fits, key=lambda project: project["id"], default=None)


def _chunks(picks: Iterable[tuple[Pick, Picture]]) -> Iterator[list[tuple[Pick, Picture]]]:
    chunk: list[tuple[Pick, Picture]] = []
    for pair in picks:
        chunk.append(pair)
        if len(chunk) == _FILES_PER_UPLOAD or sum(len(each.content) for _, each in chunk) > _BYTES_PER_UPLOAD:
            yield chunk
            chunk = []
    if chunk:
        yield chunk
