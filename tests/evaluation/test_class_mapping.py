from hypothesis import given
from hypothesis import strategies as st

from flawgate.boxes import Box
from flawgate.evaluation.class_mapping import ClassMapping
from flawgate.rules import filter_by_threshold

NAMES = st.sampled_from("abc")
CONFIDENCES = st.integers(1, 10).map(lambda tenths: tenths / 10)


@given(
    st.fixed_dictionaries(dict.fromkeys("abc", NAMES)),
    st.fixed_dictionaries(dict.fromkeys("abc", CONFIDENCES)),
    st.lists(st.tuples(NAMES, CONFIDENCES), max_size=6),
)
def test_each_separate_box_stays_on_its_side_of_the_threshold(names, thresholds, detections):
    boxes = [
        Box(name, 20 * x, 0, 20 * x + 10, 10, confidence) for x, (name, confidence) in enumerate(detections)
    ]
    mapping = ClassMapping(names, thresholds, nms_iou=0.5)
    expected = {(names[box.label], box.xyxy) for box in filter_by_threshold(boxes, thresholds)}
    mapped = mapping.map_boxes(boxes)
    assert len(mapped) == len(boxes)
    assert {(box.label, box.xyxy) for box in filter_by_threshold(mapped, mapping.thresholds)} == expected


def test_of_two_merged_boxes_on_one_defect_the_one_above_its_threshold_is_kept():
    mapping = ClassMapping({"a": "b", "b": "b"}, {"a": 0.2, "b": 0.8}, nms_iou=0.5)
    boxes = [Box("b", 0, 0, 10, 10, 0.7), Box("a", 0, 0, 10, 11, 0.2)]
    assert mapping.map_boxes(boxes) == [Box("b", 0, 0, 10, 11, 0.8)]
