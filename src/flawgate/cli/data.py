"""Commands that change and read the dataset."""

from pathlib import Path

import click

from flawgate.cli.output import emit, json_option


@click.group()
def data() -> None:
    """List, compare, edit, revert, share and export the dataset."""


@data.command()
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--format", type=click.Choice(["coco", "yolo", "voc"]), default="coco", show_default=True)
@click.option("--version", type=click.IntRange(min=1), help="An earlier dataset version.")
@json_option
def dump(out: Path, format: str, version: int | None, as_json: bool) -> None:
    """Write the labelled images to a new directory."""
    from flawgate.dataset.dumping import dump_dataset
    from flawgate.dataset.versions import open_dataset
    from flawgate.workspace.layout import WorkspaceLayout

    result = dump_dataset(open_dataset(WorkspaceLayout.find_required().data, version), out, format)
    emit(as_json, result, result.summary())


@data.command()
@json_option
def versions(as_json: bool) -> None:
    """List the dataset's versions."""
    from tabulate import tabulate

    from flawgate.dataset.history import list_versions
    from flawgate.workspace.layout import WorkspaceLayout

    listed = list_versions(WorkspaceLayout.find_required().data)
    rows = [(v.version, v.images, v.labelled, v.boxes, v.description) for v in listed]
    table = tabulate(rows, ["Version", "Images", "Labelled", "Boxes", "Change"])
    emit(as_json, listed, table if listed else "The dataset is empty. Add images with `flawgate import`.")


@data.command()
@click.argument("first", metavar="A", type=click.IntRange(min=0))
@click.argument("second", metavar="B", type=click.IntRange(min=0))
@json_option
def diff(first: int, second: int, as_json: bool) -> None:
    """Show what changed from version A to version B."""
    from flawgate.dataset.history import compare_versions
    from flawgate.workspace.layout import WorkspaceLayout

    difference = compare_versions(WorkspaceLayout.find_required().data, first, second)
    emit(as_json, difference, difference.summary())


@data.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@json_option
def remove(names: tuple[str, ...], as_json: bool) -> None:
    """Remove images, by source name or id, as a new version."""
    from flawgate.dataset.history import remove_images
    from flawgate.workspace.layout import WorkspaceLayout
    from flawgate.workspace.tracking import track_data_change

    workspace = WorkspaceLayout.find_required()
    with track_data_change(workspace):
        removal = remove_images(workspace.data, names)
    emit(as_json, removal, removal.summary())


@data.command("revert")
@click.argument("version", type=click.IntRange(min=0))
@json_option
def revert_version(version: int, as_json: bool) -> None:
    """Restore the content of VERSION, as a new version. Version 0 is the empty dataset."""
    from flawgate.dataset.reverting import revert_dataset
    from flawgate.workspace.layout import WorkspaceLayout
    from flawgate.workspace.tracking import track_data_change

    workspace = WorkspaceLayout.find_required()
    with track_data_change(workspace):
        result = revert_dataset(workspace.data, version)
    emit(as_json, result, result.format_summary())


@data.command("rename-class")
@click.argument("old_name", metavar="OLD")
@click.argument("new_name", metavar="NEW")
@json_option
def rename_dataset_class(old_name: str, new_name: str, as_json: bool) -> None:
    """Rename the class OLD, as a new version. If the class NEW exists, merge OLD into it."""
    from flawgate.dataset.renaming import rename_class
    from flawgate.workspace.layout import WorkspaceLayout
    from flawgate.workspace.tracking import track_data_change

    workspace = WorkspaceLayout.find_required()
    with track_data_change(workspace):
        result = rename_class(workspace.data, old_name, new_name)
    emit(as_json, result, result.format_summary())


@data.command()
@json_option
def regroup(as_json: bool) -> None:
    """Find the shots of one part in a dataset from an earlier release, and withhold any leak."""
    from flawgate.dataset.changes import regroup_dataset
    from flawgate.dataset.versions import newest_version
    from flawgate.workspace.layout import WorkspaceLayout
    from flawgate.workspace.tracking import track_data_change

    workspace = WorkspaceLayout.find_required()
    with track_data_change(workspace):
        notes = regroup_dataset(workspace.data)
    version = newest_version(workspace.data)
    text = "\n".join([*notes, f"The dataset is at version {version}."])
    emit(as_json, {"version": version, "notes": notes}, text)


@data.command()
@json_option
def push(as_json: bool) -> None:
    """Share the dataset: send its files to the bucket, then commit and push data.dvc."""
    from flawgate.sharing.pushing import push_data
    from flawgate.workspace.layout import WorkspaceLayout

    shared = push_data(WorkspaceLayout.find_required())
    emit(as_json, shared, shared.format_summary())


COMMANDS: list[click.Command] = [data]
