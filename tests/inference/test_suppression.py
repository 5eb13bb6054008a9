import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.boxes import Box, area, intersection
from flawgate.imaging.framing import Framing, Tiling
from flawgate.imaging.tiles import cut_tiles
from flawgate.inference.outputs import NetworkOutputs
from flawgate.inference.seams import CREDIBLE_SHARE
from flawgate.inference.suppression import select_boxes

CLASSES = ("pit", "scratch")
TILED = Framing(width=128, height=128, tiling=Tiling(scale=1, overlap_px=32))


def select_from_tiles(outputs, tiles, classes, nms_iou, min_confidence):
    tile_indices = np.repeat(np.arange(len(tiles)), [len(rows) for rows in outputs])
    result = NetworkOutputs(np.concatenate(outputs), tile_indices, {})
    return select_boxes(result, tiles, classes, nms_iou, min_confidence)


def cut_blank_tiles(width, height, framing):
    return cut_tiles(np.zeros((height, width, 3), np.uint8), framing)


def create_perfect_outputs(tiles, defects, seed=0):
    """What a flawless network gives: in each tile, the part of each defect that the tile shows."""
    rng, outputs = np.random.default_rng(seed), []
    for index, region in enumerate(tiles.regions_xyxy):
        seen = intersection(np.array(defects) * tiles.scale_xyxy, region) - tiles.offset_xyxy(index)
        seen = seen[area(seen) > 0]
        outputs.append(np.column_stack([seen, rng.uniform(0.5, 1, len(seen)), np.zeros(len(seen))]))
    return outputs


@given(st.integers(0, 599), st.integers(0, 299), st.integers(2, 600), st.integers(2, 300), st.integers(0, 99))
def test_a_defect_of_any_size_and_position_gives_one_whole_box(x, y, width, height, seed):
    defect = (x, y, min(x + width, 600), min(y + height, 300))
    tiles = cut_blank_tiles(600, 300, TILED)
    (box,) = select_from_tiles(create_perfect_outputs(tiles, [defect], seed), tiles, CLASSES, 0.5, 0.1)
    assert box.xyxy == defect


@given(st.integers(0, 580), st.integers(0, 99))
def test_neighbours_stay_apart_across_a_tile_boundary(x, seed):
    defects = [(x, 100, x + 4, 104), (x + 5, 100, x + 9, 104), (0, 106, 600, 110), (0, 111, 600, 115)]
    tiles = cut_blank_tiles(600, 300, TILED)
    boxes = select_from_tiles(create_perfect_outputs(tiles, defects, seed), tiles, CLASSES, 0.5, 0.1)
    assert sorted(box.xyxy for box in boxes) == sorted(defects)


@pytest.mark.parametrize(("second_starts", "boxes"), [(110, 1), (118, 2)], ids=["meeting", "with a gap"])
def test_pieces_that_stop_short_of_the_tile_edge_join_if_they_meet(second_starts, boxes):
    tiles = cut_blank_tiles(224, 128, TILED)
    outputs = [np.array([[10, 50, 114, 54, 0.9, 0]]), np.array([[second_starts - 96, 50, 100, 54, 0.8, 0]])]
    assert len(select_from_tiles(outputs, tiles, CLASSES, 0.5, 0.1)) == boxes


def test_a_second_box_along_a_joined_defect_is_dropped_and_a_spot_within_it_is_not():
    tiles = cut_blank_tiles(224, 128, TILED)
    along, spot = [20, 50, 60, 70, 0.7, 0], [70, 55, 74, 59, 0.6, 0]
    outputs = [np.array([[10, 50, 128, 70, 0.9, 0], along, spot]), np.array([[0, 50, 100, 70, 0.8, 0]])]
    boxes = select_from_tiles(outputs, tiles, CLASSES, 0.5, 0.1)
    assert [box.xyxy for box in boxes] == [(10, 50, 196, 70), (70, 55, 74, 59)]


def test_a_low_confidence_box_does_not_extend_a_confident_box():
    tiles = cut_blank_tiles(224, 128, TILED)
    outputs = [np.array([[100, 10, 120, 30, 0.9, 0]]), np.array([[4, 10, 120, 30, 0.05, 0]])]
    assert select_from_tiles(outputs, tiles, CLASSES, 0.5, 0.01) == [Box("pit", 100, 10, 120, 30, 0.9)]


@given(st.integers(0, 999), st.sampled_from([0.2, 0.5]))
def test_the_serving_min_confidence_changes_no_detection(seed, threshold):
    rng, tiles = np.random.default_rng(seed), cut_blank_tiles(300, 200, TILED)
    corners = rng.uniform(0, 120, (len(tiles), 15, 2))
    sizes, scores = rng.uniform(4, 70, corners.shape), rng.uniform(0, 1, corners.shape) ** 4
    outputs = list(np.concatenate([corners, corners + sizes, scores], axis=2))

    def select_detections(min_confidence):
        return [
            box
            for box in select_from_tiles(outputs, tiles, CLASSES, 0.5, min_confidence)
            if box.confidence >= threshold
        ]

    assert select_detections(CREDIBLE_SHARE * threshold) == select_detections(0.001)


def test_boxes_come_back_in_the_images_own_pixels_and_none_from_the_padding():
    tiles = cut_blank_tiles(400, 100, Framing(width=64, height=64))
    rows = np.array([[8, 4, 70, 12, 0.9, 0], [8, 30, 40, 60, 0.8, 0]])
    assert select_from_tiles([rows], tiles, CLASSES, 0.5, 0.1) == [Box("pit", 50, 25, 400, 75, 0.9)]


@pytest.mark.parametrize(("nms_iou", "pits"), [(0.5, 1), (0.7, 2)])
def test_overlaps_are_suppressed_within_a_class_only(nms_iou, pits):
    tiles = cut_blank_tiles(64, 64, Framing(width=64, height=64))
    rows = np.array([[0, 0, 10, 10, 0.9, 0.7], [0, 0, 10, 6, 0.8, 0]])
    labels = [box.label for box in select_from_tiles([rows], tiles, CLASSES, nms_iou, 0.1)]
    assert labels == ["pit"] * pits + ["scratch"]


@pytest.mark.parametrize("width", [128, 600])
def test_nothing_found_is_no_boxes(width):
    tiles = cut_blank_tiles(width, 128, TILED)
    assert select_from_tiles([np.zeros((5, 6))] * len(tiles), tiles, CLASSES, 0.5, 0.1) == []


@given(st.integers(0, 999), st.sampled_from([0.3, 0.7]), st.sampled_from([1, 40, 900]))
def test_nms_of_many_tiles_equals_opencvs_nms_of_one(seed, nms_iou, row_count):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-5, 120, (row_count, 2))
    scores = rng.uniform(0, 1, corners.shape).round(2)  # with ties
    rows = np.hstack([corners, corners + rng.uniform(2, 30, corners.shape), scores])
    expected = select_from_tiles([rows], cut_blank_tiles(128, 128, TILED), CLASSES, nms_iou, 0.1)
    assert (
        select_from_tiles([rows, rows[:0]], cut_blank_tiles(224, 128, TILED), CLASSES, nms_iou, 0.1)
        == expected
    )


def test_chunks_and_blocks_change_no_box(monkeypatch):
    rng, tiles = np.random.default_rng(0), cut_blank_tiles(500, 400, TILED)
    corners = rng.uniform(0, 120, (len(tiles), 30, 2))
    sizes, scores = rng.uniform(4, 70, corners.shape), rng.uniform(0, 1, corners.shape)
    outputs = list(np.concatenate([corners, corners + sizes, scores], axis=2))
    expected = select_from_tiles(outputs, tiles, CLASSES, 0.5, 0.1)
    monkeypatch.setattr("flawgate.inference.suppression._CHUNK_ROW_COUNT", 47)
    monkeypatch.setattr("flawgate.inference.seams._BLOCK_SIZE", 13)
    assert select_from_tiles(outputs, tiles, CLASSES, 0.5, 0.1) == expected
    assert len(expected) == 300
