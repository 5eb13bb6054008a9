"""The relabelling steps that read Label Studio, whose address and token come from the environment.

The loop keeps no state of its own: what was sent is in Label Studio, what was pulled is in the dataset, and
captured frames are in the registry's store. Each step may be killed, and run again.
"""

from collections import Counter
from pathlib import Path

from flawgate.dataset.changes import begin_change
from flawgate.dataset.class_history import find_imported_renames
from flawgate.dataset.classes import add_rename_aliases
from flawgate.dataset.versions import open_dataset
from flawgate.labelling.client import Client
from flawgate.labelling.pool import gather_pool
from flawgate.labelling.project import Project
from flawgate.labelling.pulling import merge_tasks, not_yet_pulled
from flawgate.labelling.results import PullResult, RelabelStatus
from flawgate.registry.registry import Registry
from flawgate.settings.data import DataSettings
from flawgate.settings.relabel import RelabelSettings


def pull_labels(
    data: Path, settings: RelabelSettings, reading: DataSettings, registry: Registry
) -> PullResult:
    """Adds a version to `data` if there is new work. In a workspace, call it inside `changing_data`.

    It changes nothing in Label Studio, so a version that was never shared can be pulled again. The store
    gets the labels of a running shadow trial.
    """
    with begin_change(data) as change:
        tasks = Project(Client.from_environment(), change.before, settings.project).tasks()
        # The project still offers a renamed class, and waiting tasks open with boxes of it.
        renames = {**change.before.renamed_classes, **find_imported_renames(change.before)}
        return merge_tasks(tasks, change, registry.store, add_rename_aliases(reading, renames))


def get_relabel_status(data: Path, settings: RelabelSettings, registry: Registry) -> RelabelStatus:
    dataset = open_dataset(data)
    project = Project(Client.from_environment(), dataset, settings.project)
    tasks = project.tasks()
    pool = gather_pool(dataset, registry.store, tasks.by_image.keys())
    kinds = Counter(image.capture_reason or "imported" for image in pool.images)
    to_pull = len(not_yet_pulled(tasks, dataset))
    return RelabelStatus(
        project=project.title,
        url=project.url,
        waiting=tasks.count("waiting"),
        to_pull=to_pull,
        pulled=tasks.count("finished") - to_pull,
        skipped=tasks.count("skipped"),
        imported=kinds["imported"],
        captured_uncertain=kinds["uncertain"],
        captured_random=kinds["random"],
        captured_invalid=kinds["invalid"],
        captured_reviewed=kinds["reviewed"],
    )
