"""The relabelling step that picks images and sends them. It alone loads the champion."""

import math
from collections import Counter
from pathlib import Path

from flawgate.dataset.class_history import find_version_by_digest, trace_classes
from flawgate.dataset.versions import Dataset, open_dataset
from flawgate.inspection.inspector import Inspector
from flawgate.labelling.batch import Batch
from flawgate.labelling.champion import Champion
from flawgate.labelling.client import Client
from flawgate.labelling.pool import gather_pool
from flawgate.labelling.project import Project
from flawgate.labelling.results import PushResult, SentImage
from flawgate.labelling.shadow_frames import list_pending_frames
from flawgate.labelling.tasks import Tasks, picture_of
from flawgate.progress import track
from flawgate.records import ReadablePath
from flawgate.registry.registry import Registry
from flawgate.settings.relabel import RelabelSettings


def push_batch(data: ReadablePath, settings: RelabelSettings, registry: Registry, cache: Path) -> PushResult:
    """Sends images until `settings.budget` tasks wait. Leaves `data` as it is. `cache` takes the champion."""
    dataset = open_dataset(data)
    project = Project(Client.from_environment(), dataset, settings.project)
    champion = _load_champion(registry, cache, dataset)
    project.prepare(list(dict.fromkeys([*dataset.classes, *(champion.thresholds if champion else ())])))
    tasks = project.tasks()
    pool = gather_pool(dataset, registry.store, tasks.by_image.keys())
    batch = Batch(pool, max(0, settings.budget - tasks.count("waiting")))
    if not batch.room:
        batch.notes.append(
            f"The budget of {settings.budget:,} waiting tasks is used. Raise it with --budget."
        )
    else:
        random_count = _random_count(tasks, batch.room, settings.random_share)
        batch.add_requested_frames(list_pending_frames(registry.store, dataset), settings.random_share)
        if champion:
            batch.fill(champion, settings, random_count)
        else:
            batch.fill_unguided()
        batch.add_remaining_requests()
    if batch.room and not pool.images:
        batch.notes.append("The pool is empty. Import bare images, or set capture.enabled in params.yaml.")

    # Picking takes a while, in which another push may have sent some of these.
    sent_meanwhile = project.tasks().by_image if batch.picks else {}
    # By id, which mixes the kinds, so that a half-finished batch still feeds every split.
    picks = [pick for id_, pick in sorted(batch.picks.items()) if id_ not in sent_meanwhile]
    pictures = ((pick, picture_of(batch.content(pick), dataset.window)) for pick in picks)
    project.add(track(pictures, "Sending", len(picks)))
    tasks = project.tasks() if picks else tasks
    project.drop_twins(tasks)
    return PushResult(
        project=project.title,
        url=project.url,
        champion=champion.version if champion else None,
        sent=tuple(
            SentImage(
                id=p.ticket.image_id, source_name=p.source_name, picked_as=p.ticket.picked_as, reason=p.reason
            )
            for p in picks
        ),
        waiting=tasks.count("waiting"),
        pool=sum(image.id not in tasks.by_image for image in pool.images),
        notes=tuple(batch.notes),
    )


def _load_champion(registry: Registry, cache: Path, dataset: Dataset) -> Champion | None:
    if not (version := registry.read_pointer().champion):
        return None
    by_class = registry.list_judgements(version)[-1].validation.classes
    ap50 = {name: scores.ap50 for name, scores in by_class.items()}
    inspector, lineage = (
        Inspector.load(registry.fetch_model(version, cache), version),
        registry.get_version(version).lineage,
    )
    earlier = find_version_by_digest(dataset, lineage.data_version, lineage.data_digest)
    return Champion(
        inspector, ap50, dataset.window, trace_classes(list(inspector.thresholds), earlier, dataset)
    )


def _random_count(tasks: Tasks, room: int, share: float) -> int:
    """Small batches round up only while the project as a whole is short of its share."""
    kinds = Counter(task.ticket.picked_as for task in tasks.by_image.values())
    is_short = kinds["random"] < round(share * (kinds.total() - kinds["unguided"] + room))
    return (math.ceil if is_short else math.floor)(round(share * room, 6))
