import json

import pytest

from flawgate.errors import DatasetError
from tests.dataset.exports import SCRATCH, picture, reasons

IMAGES = {"images/train/a.png": picture(1), "images/val/a.png": picture(2)}


def create_export(annotations):
    records = [
        {"type": "dataset", "class_names": {"0": "pit", "1": "scratch"}},
        {
            "type": "image",
            "file": "a.png",
            "split": "val",
            "width": 96,
            "height": 64,
            "annotations": annotations,
        },
    ]
    return "\r\n".join(map(json.dumps, records))


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({"boxes": [[1, 0.25, 0.25, 0.25, 0.25]]}, [SCRATCH]),
        ({"segments": [[1, 0.125, 0.125, 0.375, 0.2, 0.2, 0.375]]}, [SCRATCH]),
        ({"boxes": []}, []),
        (None, None),
    ],
)
def test_record_labels_the_image_of_its_split(importer, annotations, expected):
    importer(importer.source(IMAGES | {"set.ndjson": create_export(annotations)}) / "set.ndjson")
    assert importer.boxes == {"images/val/a.png": expected}


@pytest.mark.parametrize(
    ("annotations", "reason"),
    [
        ({"classification": [1]}, "'classification' annotations"),
        ({"boxes": [[5, 0.5, 0.5, 0.1, 0.1]]}, "class id 5"),
    ],
)
def test_invalid_annotation_sets_its_image_aside(importer, annotations, reason):
    result = importer(IMAGES | {"set.ndjson": create_export(annotations)})
    assert reason in reasons(result.set_aside)["images/val/a.png"]


def test_truncated_export_stops_the_import(importer):
    with pytest.raises(DatasetError, match="not valid JSON"):
        importer(IMAGES | {"set.ndjson": create_export({})[:-5]})
