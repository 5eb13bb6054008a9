"""flawgate's tasks in Label Studio. They are the loop's only record of what has been sent."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import cv2

from flawgate.boxes import Box
from flawgate.imaging.decode import Window, read_frame
from flawgate.labelling.layout import regions
from flawgate.records import Document
from flawgate.registry.version import Sha256

PickedAs = Literal["informative", "suspect", "random", "unguided", "shadow", "reviewed", "invalid"]
"""Why an image was sent. docs/relabelling.md defines each kind."""

_FORMAT_1_KINDS = ("informative", "suspect", "random", "unguided")

STARTING_BOXES = "flawgate"
"""The `model_version` that tasks open with. A project has one, so it can't be the champion's number."""


class Ticket(Document):
    """What a task holds for `pull`, in its `meta`."""

    NEWEST_FORMAT: ClassVar[int] = 2

    image_id: Sha256
    picked_as: PickedAs
    offered_model: str | None = None
    """The version whose boxes came with the task, if any did."""

    @classmethod
    def create_without_boxes(cls, image_id: str, picked_as: PickedAs) -> Self:
        """Return a ticket in the lowest format that has `picked_as`."""
        return cls(format=1 if picked_as in _FORMAT_1_KINDS else 2, image_id=image_id, picked_as=picked_as)


class Pick(NamedTuple):
    ticket: Ticket
    source_name: str
    reason: str
    champion_boxes: Sequence[Box] = ()
    current_boxes: Sequence[Box] | None = None
    """The labels of a suspect."""


class Picture(NamedTuple):
    """An image as every browser shows it alike."""

    content: bytes
    suffix: str
    width: int
    height: int


@dataclass(frozen=True)
class Task:
    ticket: Ticket
    copies: list[dict[str, Any]]
    """As the API gives them, oldest first. Two pushes at one moment can leave more than one."""

    @property
    def source_name(self) -> str:
        return str(self.copies[0]["data"].get("source_name") or self.ticket.image_id)

    @property
    def annotations(self) -> list[dict[str, Any]]:
        return [annotation for copy in self.copies for annotation in copy["annotations"]]

    @property
    def state(self) -> Literal["waiting", "skipped", "finished"]:
        if not self.annotations:
            return "waiting"
        return "skipped" if all(each.get("was_cancelled") for each in self.annotations) else "finished"

    @property
    def spare_ids(self) -> list[int]:
        """The twins that nobody has worked on. A task's `drafts` would list only the token owner's."""
        idle = [copy["id"] for copy in self.copies if not (copy["annotations"] or copy["draft_exists"])]
        return idle[1:] if len(idle) == len(self.copies) else idle


class Tasks(NamedTuple):
    by_image: dict[str, Task]
    foreign: list[int]
    """Ids of the annotated tasks that flawgate did not send."""

    def count(self, state: str) -> int:
        return sum(task.state == state for task in self.by_image.values())


def sort_tasks(listed: Iterable[dict[str, Any]]) -> Tasks:
    tasks = Tasks({}, [])
    for raw in sorted(listed, key=lambda raw: raw["id"]):
        if stored := (raw.get("meta") or {}).get("flawgate"):
            ticket = Ticket.parse(json.dumps(stored).encode(), f"Task {raw['id']} in Label Studio")
            tasks.by_image.setdefault(ticket.image_id, Task(ticket, [])).copies.append(raw)
        elif raw["annotations"]:
            tasks.foreign.append(raw["id"])
    return tasks


def picture_of(content: bytes, window: Window | None) -> Picture:
    """Browsers can't show TIFF or deep images as the model sees them, and differ over EXIF."""
    frame = read_frame(content)
    height, width = frame.values.shape[:2]
    if frame.suffix == ".jpg" and not any(frame.orientation):
        return Picture(content, ".jpg", width, height)
    pixels = frame.pixels(window)
    channels = pixels[..., 0] if frame.values.ndim == 2 else pixels[..., ::-1]
    return Picture(cv2.imencode(".png", channels)[1].tobytes(), ".png", width, height)


def new_task(pick: Pick, picture: Picture, image_path: str) -> dict[str, Any]:
    offers: dict[str, Sequence[Box]] = {}
    if pick.current_boxes is not None:
        # A suspect opens with its own labels, so that a hasty Submit replaces none with the model's.
        offers = {
            f"version {pick.ticket.offered_model}": pick.champion_boxes,
            STARTING_BOXES: pick.current_boxes,
        }
    elif pick.ticket.offered_model:
        offers = {STARTING_BOXES: pick.champion_boxes}
    return {
        "data": {"image": image_path, "source_name": pick.source_name, "reason": pick.reason},
        "meta": {"flawgate": pick.ticket.model_dump(mode="json")},
        "predictions": [
            {"model_version": name, "result": regions(boxes, picture.width, picture.height)}
            for name, boxes in offers.items()
        ],
    }
