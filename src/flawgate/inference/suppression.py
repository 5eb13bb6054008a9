"""Converts the network's rows to one box for each defect: thresholding, NMS and tile merging."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from flawgate.boxes import Box
from flawgate.imaging.tiles import TileLayout, Tiles
from flawgate.inference.outputs import CONFIDENCE_DECIMALS, CONFIDENCE_MARGIN, NetworkOutputs, Rows
from flawgate.inference.seams import Candidates, merge_tiles

MAX_BOXES_PER_IMAGE = 300
MAX_CANDIDATES_PER_TILE = 1000
_CHUNK_ROW_COUNT = 8192
"""Rows are suppressed in chunks of about this many, which bounds the memory at a low threshold."""


def select_boxes(
    result: NetworkOutputs, tiles: Tiles, classes: Sequence[str], nms_iou: float, min_confidence: float
) -> list[Box]:
    """Return the boxes in pixels of the image, the most confident first."""
    rows, tile_indices, layout = result.rows, result.tile_indices, tiles.layout
    if not len(rows):
        return []
    if len(tiles) == 1:
        xyxy, confidences, labels, _ = _suppress_one_tile(rows, layout, nms_iou, min_confidence)
    else:
        chunk_starts = np.unique(np.searchsorted(tile_indices, tile_indices[::_CHUNK_ROW_COUNT])).tolist()
        chunks = [
            _suppress_many_tiles(rows[start:end], tile_indices[start:end], layout, nms_iou, min_confidence)
            for start, end in pairwise([*chunk_starts, len(rows)])
        ]
        kept = Candidates(*map(np.concatenate, zip(*chunks, strict=True)))
        kept = kept.select((-kept.confidences).argsort(kind="stable"))
        xyxy, confidences, labels, _ = merge_tiles(kept, layout, MAX_BOXES_PER_IMAGE)
    corners = (xyxy / layout.scale_xyxy).round(2).tolist()
    return [
        Box(classes[label], x1, y1, x2, y2, confidence)
        for label, (x1, y1, x2, y2), confidence in zip(
            labels.tolist(), corners, confidences.tolist(), strict=True
        )
    ]


def _find_candidates(
    rows: Rows, tile_indices: NDArray | None, layout: TileLayout, min_confidence: float
) -> tuple[Candidates, NDArray[np.bool_]]:
    """Return one candidate for each point and class, clipped to its tile, and which of them are valid."""
    points, labels = (rows[:, 4:] >= min_confidence - CONFIDENCE_MARGIN).nonzero()
    # Rounded first, so that the confidence in a reply is the one that met the threshold.
    confidences = rows[points, labels + 4].astype(np.float64).round(CONFIDENCE_DECIMALS)
    tiles = np.zeros(len(points), np.intp) if tile_indices is None else tile_indices[points]
    starts, ends = layout.bounds_xyxy[:, 0] if tile_indices is None else layout.bounds_xyxy.take(tiles, 1)
    xyxy = rows[:, :4].take(points, 0) + starts
    np.minimum(np.maximum(xyxy, starts, out=xyxy), ends, out=xyxy)
    # A box in the padding has no area after clipping.
    is_valid = (xyxy[:, 2] > xyxy[:, 0]) & (xyxy[:, 3] > xyxy[:, 1]) & (confidences >= min_confidence)
    return Candidates(xyxy, confidences, labels, tiles), is_valid


def _suppress_one_tile(rows: Rows, layout: TileLayout, nms_iou: float, min_confidence: float) -> Candidates:
    """One OpenCV call is faster than `_suppress_groups` on one tile, and slower on many."""
    candidates, is_valid = _find_candidates(rows, None, layout, min_confidence)
    order = (-candidates.confidences).argsort(kind="stable")
    order = order[is_valid[order]][:MAX_CANDIDATES_PER_TILE]
    xywh = [(x1, y1, x2 - x1, y2 - y1) for x1, y1, x2, y2 in candidates.xyxy.take(order, 0).tolist()]
    confidences, labels = candidates.confidences[order].tolist(), candidates.labels[order].tolist()
    kept = cv2.dnn.NMSBoxesBatched(xywh, confidences, labels, 0.0, nms_iou)
    return candidates.select(order[np.asarray(kept, np.intp)[:MAX_BOXES_PER_IMAGE]])


def _suppress_many_tiles(
    rows: Rows, tile_indices: NDArray, layout: TileLayout, nms_iou: float, min_confidence: float
) -> Candidates:
    """Return each tile's boxes after NMS, in tile order and then by descending confidence."""
    candidates, is_valid = _find_candidates(rows, tile_indices, layout, min_confidence)
    order = (2 * candidates.tile_indices - candidates.confidences).argsort(kind="stable")
    order = _limit_per_tile(order[is_valid[order]], candidates.tile_indices, MAX_CANDIDATES_PER_TILE)
    groups = (candidates.tile_indices * rows.shape[1] + candidates.labels)[order]
    by_group = groups.argsort(kind="stable")
    is_kept = np.zeros(len(order), bool)
    kept = _suppress_groups(candidates.xyxy.take(order[by_group], 0), groups[by_group], nms_iou)
    is_kept[by_group[kept]] = True
    return candidates.select(_limit_per_tile(order[is_kept], candidates.tile_indices, MAX_BOXES_PER_IMAGE))


def _limit_per_tile(order: NDArray, tile_indices: NDArray, max_count: int) -> NDArray:
    """Keep the first `max_count` entries of each tile. `order` is sorted by tile."""
    tiles = tile_indices[order]
    is_kept = np.ones(len(order), bool)
    is_kept[max_count:] = tiles[max_count:] != tiles[:-max_count]
    return order[is_kept]


def _suppress_groups(xyxy: NDArray, groups: NDArray, nms_iou: float) -> NDArray[np.bool_]:
    """Run greedy NMS on all groups at once. The boxes are sorted by group, then by descending confidence.

    Each round keeps the first remaining box of every group, and removes the boxes that overlap it.
    """
    is_kept, remaining = np.zeros(len(xyxy), bool), np.arange(len(xyxy))
    columns = np.vstack([xyxy.T, (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])])
    while len(remaining):
        is_first = np.ones(len(remaining), bool)
        np.not_equal(groups[1:], groups[:-1], out=is_first[1:])
        firsts = is_first.nonzero()[0]
        is_kept[remaining[firsts]] = True
        first = columns.take(firsts[is_first.cumsum() - 1], 1)
        sides = np.minimum(columns[2:4], first[2:4]) - np.maximum(columns[:2], first[:2])
        np.maximum(sides, 0, out=sides)
        overlap = sides[0] * sides[1]
        survivors = (~is_first & (overlap <= nms_iou * (columns[4] + first[4] - overlap))).nonzero()[0]
        remaining, groups, columns = remaining[survivors], groups[survivors], columns.take(survivors, 1)
    return is_kept
