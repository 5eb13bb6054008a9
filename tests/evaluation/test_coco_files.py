import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.boxes import Box
from flawgate.errors import FlawgateError
from flawgate.evaluation.coco_files import CocoTruth

BOX = {"image_id": 10, "category_id": 7, "bbox": [1, 2, 3.5, 4]}
RESULT = {**BOX, "score": 0.5}
TRUTH = {
    "images": [{"id": 10}, {"id": 9}],
    "categories": [{"id": 0, "name": "dent"}, {"id": 7, "name": "裂纹"}],
    "annotations": [BOX],
}


def read(directory, truth=TRUTH, results=(RESULT,), encoding="utf-8"):
    for name, document in (("truth.json", truth), ("results.json", results)):
        text = document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)
        (directory / name).write_text(text, encoding=encoding)
    coco = CocoTruth.read(directory / "truth.json")
    return coco.truth, coco.read_results(directory / "results.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("spelling", [int, float, str])
def test_ids_and_encodings(tmp_path, encoding, spelling):
    result = {**RESULT, "image_id": spelling(10), "category_id": spelling(7)}
    truth, predictions = read(tmp_path, results=[result], encoding=encoding)
    assert list(truth.boxes.items()) == [("9", []), ("10", [Box("裂纹", 1, 2, 4.5, 6)])]
    assert predictions == {"9": [], "10": [Box("裂纹", 1, 2, 4.5, 6, 0.5)]}


def test_no_results(tmp_path):
    assert read(tmp_path, results=[])[1] == {"9": [], "10": []}


def test_images_share_a_group_only_by_their_group_key(tmp_path):
    images = [
        {"id": 10},
        {"id": 1, "group": 10},
        {"id": 2, "group": "10"},
        {"id": 3, "group": ""},
        {"id": 4, "group": None},
    ]
    groups = read(tmp_path, {**TRUTH, "images": images})[0].groups
    assert groups["1"] == groups["2"]
    assert len(set(groups.values())) == 4


@pytest.mark.parametrize(
    ("results", "message"),
    [
        pytest.param(
            [{**RESULT, "image_id": "a.jpg"}],
            r"image_id a.jpg, which .*truth.json .*it has 9, 10",
            id="image",
        ),
        pytest.param([{**RESULT, "category_id": 1}], r"category_id 1, which .*it has 0, 7", id="category"),
        pytest.param([RESULT, {**RESULT, "score": float("nan")}], r"1.score: .*finite", id="NaN score"),
        pytest.param([{**RESULT, "score": 87}], r"0.score: .*equal to 1 \(found 87\)", id="percent"),
        pytest.param([{**RESULT, "bbox": [1, 2, float("nan"), 4]}], r"0.bbox.2: .*finite", id="NaN box"),
        pytest.param([{**RESULT, "bbox": [1, 2, -3, 4]}], r"0.bbox.2: .*found -3", id="negative width"),
        pytest.param([BOX], "0.score: Field required", id="no score"),
        pytest.param(TRUTH, "results.json is not a COCO results file", id="annotations"),
        pytest.param("", "results.json is not valid JSON", id="empty"),
        pytest.param("[" * 100_000, "results.json is not valid JSON", id="deep"),
    ],
)
def test_bad_results(tmp_path, results, message):
    with pytest.raises(FlawgateError, match=message):
        read(tmp_path, results=results)


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        pytest.param([RESULT], "truth.json is not a COCO annotation file", id="results"),
        pytest.param({**TRUTH, "images": [{"id": 10}, {"id": "10"}]}, "image id 10 twice", id="repeated id"),
        pytest.param(
            {**TRUTH, "annotations": [{**BOX, "iscrowd": 1}]}, "annotations.0 is a crowd", id="crowd"
        ),
        pytest.param({**TRUTH, "annotations": [{**BOX, "image_id": 3}]}, "uses image_id 3", id="stray"),
        pytest.param({"images": [], "categories": []}, "annotations: Field required", id="unlabelled"),
    ],
)
def test_bad_truth(tmp_path, truth, message):
    with pytest.raises(FlawgateError, match=message):
        read(tmp_path, truth)


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists, max_leaves=5
)


@given(key=st.sampled_from(list(RESULT)), value=anything)
def test_any_value_gives_a_sound_box_or_a_message(tmp_path_factory, key, value):
    try:
        [box] = read(tmp_path_factory.mktemp("coco"), results=[{**RESULT, key: value}])[1]["10"]
    except FlawgateError as error:
        assert key in str(error)  # noqa: PT017
    else:
        assert min(box.width, box.height, box.confidence, 1 - box.confidence) >= 0
