import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from flawgate.dataset.formats.mask_pixels import find_component_boxes
from flawgate.dataset.formats.run_lengths import decode_coco_runs
from flawgate.errors import FlawgateError
from tests.dataset.exports import PIT, SCRATCH, coco, picture, reasons
from tests.dataset.mask_files import draw_mask

IMAGES = {"a.png": picture(1), "other.png": picture(2)}


def export(**annotation):
    categories = [{"id": 0, "name": "defects"}, {"id": 12, "name": "scratch"}, {"id": 5, "name": "pit"}]
    annotations = [{"id": 3, "image_id": 7, "category_id": 12, "bbox": [12, 8, 24, 16]} | annotation]
    return {"categories": categories, "images": [{"id": 7, "file_name": "a.png"}], "annotations": annotations}


SAME = {
    "gaps and an unused parent": {},
    "ids as text": {"image_id": "7", "category_id": 12.0},
    "polygons alone": {"bbox": [], "segmentation": [[12, 8, 20, 9, 15, 12], [30, 20, 36, 24, 31, 24]]},
    "turned by CVAT": {"bbox": [16, 4, 16, 24], "attributes": {"rotation": 90}},
}


@pytest.mark.parametrize("annotation", SAME.values(), ids=SAME)
def test_names_come_from_the_files_own_table(importer, annotation):
    assert importer(IMAGES | {"labels.json": export(**annotation)}).classes == ("scratch",)
    assert importer.boxes["a.png"] == [SCRATCH]


@pytest.mark.parametrize(
    ("annotation", "reason"),
    [({"category_id": 4}, "annotation 3 has category_id 4"), ({"bbox": None}, "neither a bbox")],
)
def test_a_bad_annotation_sets_its_image_aside(importer, annotation, reason):
    assert reason in reasons(importer(IMAGES | {"labels.json": export(**annotation)}).set_aside)["a.png"]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (export(image_id=8), "no annotation's image_id"),
        (export() | {"images": [{"id": 7, "file_name": name} for name in IMAGES]}, "two of its images"),
        (export() | {"images": [{"id": 7}]}, "has no 'file_name'"),
    ],
    ids=["unknown image", "repeated id", "no name"],
)
def test_broken_tables_stop_the_import(importer, document, message):
    with pytest.raises(FlawgateError, match=message):
        importer(IMAGES | {"labels.json": document})


def test_a_list_of_images_with_no_annotations_key_is_unlabelled(importer):
    assert importer(IMAGES | {"info.json": {"images": export()["images"]}}).unlabelled == 2


@pytest.mark.parametrize("place", ["{}/_annotations.coco.json", "annotations/instances_{}.json"])
def test_each_subset_has_its_own_file_and_ids(importer, place):
    files = {}
    for seed, (subset, box) in enumerate({"train": PIT, "valid": SCRATCH}.items()):
        files |= {
            f"{subset}/1.png": picture(seed),
            place.format(subset): coco({"1.png": [box]})["export.json"],
        }
    importer(files)
    assert importer.boxes == {"train/1.png": [PIT], "valid/1.png": [SCRATCH]}


def compress_mask(pixels):
    return coco_mask.encode(np.asfortranarray(pixels))["counts"].decode()


TWO_REGIONS = draw_mask((1, *SCRATCH[1:]), (1, *PIT[1:]))
RUN_ENDS = np.flatnonzero(np.diff(TWO_REGIONS.T.ravel(), append=2)) + 1


@pytest.mark.parametrize("bbox", [None, [12, 8, 60, 48]])
@pytest.mark.parametrize(
    "counts", [compress_mask(TWO_REGIONS), np.diff(RUN_ENDS, prepend=0).tolist()], ids=["string", "list"]
)
def test_rle_gives_a_box_for_each_region(importer, counts, bbox):
    importer(IMAGES | {"labels.json": export(bbox=bbox, segmentation={"size": [64, 96], "counts": counts})})
    assert importer.boxes["a.png"] == [SCRATCH, ("scratch", *PIT[1:])]


@pytest.mark.parametrize(
    ("size", "counts", "reason"),
    [
        ([64, 96], [100, 20], "sum to 6,144 pixels"),
        ([64, 96], [6144], "nor a non-empty mask"),
        ([64, 96], "b'Xh0'", "invalid at the character"),
        ([96, 64], compress_mask(TWO_REGIONS), "size 64×96"),
        ([10**6, 10**6], [0, 10**12], "size must be 1 to"),
    ],
    ids=["too short", "empty", "repr of bytes", "transposed size", "too large"],
)
def test_invalid_rle_sets_its_image_aside(importer, size, counts, reason):
    document = export(bbox=None, segmentation={"size": size, "counts": counts})
    assert reason in reasons(importer(IMAGES | {"labels.json": document}).set_aside)["a.png"]


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(1, 70), st.integers(1, 70), st.sampled_from([0, 0.002, 0.3, 1]))
def test_compressed_rle_matches_pycocotools(seed, width, height, density):
    pixels = np.uint8(np.random.default_rng(seed).random((height, width)) < density)
    assert sorted(decode_coco_runs(compress_mask(pixels), width, height)) == sorted(
        find_component_boxes(pixels)
    )


@pytest.mark.parametrize("annotations", [[{"image_id": 8, "category_id": 0, "caption": "night"}], []])
def test_captions_are_neither_boxes_nor_good_parts(importer, annotations):
    images = [{"id": 7, "file_name": "a.png"}, {"id": 8, "file_name": "other.png"}]
    captions = {"captions_train.json": {"images": images, "annotations": annotations}}
    assert importer(IMAGES | captions | {"instances_train.json": export()}).conflicts == ()
    assert importer.boxes == {"a.png": [SCRATCH], "other.png": None}
