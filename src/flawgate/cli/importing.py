"""The `import` command."""

from pathlib import Path
from typing import Any

import click

from flawgate.cli.output import emit, json_option


@click.command("import")
@click.argument("source")
@click.option(
    "--images",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The directory of images, where the source holds only labels.",
)
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Skip the files that match this glob.")
@click.option("--unlabelled-is-good", is_flag=True, help="Take images with no label file for good parts.")
@click.option("--empty-is-unlabelled", is_flag=True, help="Treat a label with no boxes as no label.")
@click.option(
    "--allow-defective-to-good",
    is_flag=True,
    help="Allow the import to turn many stored defective images into good parts.",
)
@click.option("--group-by", metavar="REGEX", help="Finds the part or lot in an image's name.")
@click.option(
    "--group-table",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A CSV file of image names and their part or lot.",
)
@json_option
def import_command(source: str, as_json: bool, **options: Any) -> None:
    """Add a directory, zip, export file or s3:// prefix to the dataset.

    Reads Pascal VOC, YOLO, COCO, LabelMe, CVAT XML, Label Studio JSON, DOTA, Ultralytics NDJSON,
    segmentation masks and unlabelled images.
    """
    from flawgate.api import Workspace

    result = Workspace().import_dataset(source, **options)
    emit(as_json, result, result.summary())


COMMANDS: list[click.Command] = [import_command]
