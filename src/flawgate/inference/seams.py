"""Merges the boxes that overlapping tiles give for one defect.

The geometry of all pairs is vectorized. Only the greedy assignment is a Python loop.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from flawgate.boxes import intersection, iou
from flawgate.imaging.tiles import TileLayout

CREDIBLE_SHARE = 0.25
"""A fragment extends a box only if it has at least this fraction of the box's confidence."""

_MIN_COVERAGE = 0.5
_BLOCK_SIZE = 1024
"""Matches are computed for this many boxes at a time, since few of the least confident are ever examined."""


class Candidates(NamedTuple):
    """Boxes in the scaled image, as columns. Each is clipped to the tile that proposed it."""

    xyxy: NDArray[np.float64]
    confidences: NDArray[np.float64]
    labels: NDArray[np.intp]
    tile_indices: NDArray[np.intp]

    def select(self, indices: NDArray) -> Self:
        xyxy, confidences, labels, tile_indices = self
        return type(self)(xyxy.take(indices, 0), confidences[indices], labels[indices], tile_indices[indices])


class _Fragment(NamedTuple):
    xyxy: list[float]
    confidence: float
    label: int
    tile_index: int


def merge_tiles(candidates: Candidates, layout: TileLayout, max_count: int) -> Candidates:
    """Return up to `max_count` merged boxes. `candidates` is sorted by descending confidence.

    From each other tile, a box absorbs the credible fragment that best agrees with it where both tiles show
    the same pixels, and any matching fragment that is not credible.
    """
    merger, kept, merged_xyxy = _Merger(candidates, layout), [], []
    for index in range(len(candidates.xyxy)):
        if merger.consume_fragment(index):
            kept.append(index)
            merged_xyxy.append(merger.merge_fragments(index))
            if len(kept) == max_count:
                break
    return candidates.select(np.array(kept, np.intp))._replace(xyxy=np.array(merged_xyxy).reshape(-1, 4))


class _Merger:
    def __init__(self, candidates: Candidates, layout: TileLayout) -> None:
        self._candidates, self._layout = candidates, layout
        self._label_count = int(candidates.labels.max(initial=0)) + 1
        groups = candidates.tile_indices * self._label_count + candidates.labels
        self._by_group = groups.argsort(kind="stable")
        group_count = len(layout.regions_xyxy) * self._label_count
        self._group_offsets = np.concatenate([[0], np.bincount(groups, minlength=group_count).cumsum()])
        self._spans = [spans.T.tolist() for spans in (layout.column_spans, layout.row_spans)]
        self._fragments: dict[int, _Fragment] = {}
        self._matches: dict[int, tuple[list[int], list[int]]] = {}
        self._consumed: set[int] = set()
        self._merged_by_group: defaultdict[tuple[int, int], list[list[float]]] = defaultdict(list)

    def consume_fragment(self, index: int) -> bool:
        """Mark a fragment as used, and return whether it was still available."""
        if index in self._consumed:
            return False
        self._consumed.add(index)
        xyxy, _, label, tile_index = self._get_fragment(index)
        merged_boxes = self._merged_by_group.get((tile_index, label))
        return not (merged_boxes and any(_is_segment(xyxy, merged) for merged in merged_boxes))

    def merge_fragments(self, leader: int) -> list[float]:
        """Return the box of `leader`, extended by the fragments that continue it."""
        box, confidence, label, tile_index = self._get_fragment(leader)
        if not self._get_matches(leader):
            return box
        original, pending, used_tiles = box, [leader], {tile_index}
        left, top, right, bottom = self._layout.regions_xyxy[tile_index].tolist()
        while pending:
            matches = [(index, self._get_fragment(index)) for index in self._get_matches(pending.pop())]
            matches.sort(key=lambda match: match[1].confidence < CREDIBLE_SHARE * confidence)
            for index, ((x1, y1, x2, y2), match_confidence, _, match_tile) in matches:
                if match_tile in used_tiles or not self.consume_fragment(index):
                    continue
                if match_confidence < CREDIBLE_SHARE * confidence:
                    continue
                used_tiles.add(match_tile)
                # Only what lies outside the leader's tile may change its box.
                if x1 < left or y1 < top or x2 > right or y2 > bottom:
                    box = [min(box[0], x1), min(box[1], y1), max(box[2], x2), max(box[3], y2)]
                    pending.append(index)
        if box != original:
            (column_starts, column_ends), (row_starts, row_ends) = self._spans
            for row in range(bisect_right(row_ends, box[1]), bisect_left(row_starts, box[3])):
                for column in range(bisect_right(column_ends, box[0]), bisect_left(column_starts, box[2])):
                    self._merged_by_group[row * len(column_starts) + column, label].append(box)
        return box

    def _get_fragment(self, index: int) -> _Fragment:
        if not (fragment := self._fragments.get(index)):
            xyxy, confidences, labels, tiles = self._candidates
            fragment = self._fragments[index] = _Fragment(
                xyxy[index].tolist(), confidences.item(index), labels.item(index), tiles.item(index)
            )
        return fragment

    def _get_matches(self, index: int) -> list[int]:
        """Return the fragments of other tiles that show the same defect, by descending IoU."""
        block, offset = divmod(index, _BLOCK_SIZE)
        if block not in self._matches:
            indices = np.arange(block * _BLOCK_SIZE, min((block + 1) * _BLOCK_SIZE, len(self._by_group)))
            self._matches[block] = self._compute_matches(indices)
        offsets, matches = self._matches[block]
        return matches[offsets[offset] : offsets[offset + 1]]

    def _compute_matches(self, indices: NDArray) -> tuple[list[int], list[int]]:
        """Return the matches of `indices` in compressed sparse row form: offsets, then values."""
        xyxy, tile_indices = self._candidates.xyxy, self._candidates.tile_indices
        first, second = self._find_overlapping_pairs(indices)
        regions = self._layout.regions_xyxy
        shared_view = intersection(
            regions.take(tile_indices[first], 0), regions.take(tile_indices[second], 0)
        )
        first_xyxy, second_xyxy = xyxy.take(first, 0), xyxy.take(second, 0)
        first_visible, second_visible = (intersection(box, shared_view) for box in (first_xyxy, second_xyxy))
        overlap = _compute_sides(intersection(first_visible, second_visible))
        min_sides = np.minimum(_compute_sides(first_visible), _compute_sides(second_visible))
        # Fragments of a long defect often stop short of their tile's edge, so end to end they need only meet.
        first_cut, second_cut = first_visible != first_xyxy, second_visible != second_xyxy
        is_end_to_end = (first_cut[:, :2] & second_cut[:, 2:]) | (first_cut[:, 2:] & second_cut[:, :2])
        coverage = np.where(is_end_to_end, overlap > 0, overlap / np.maximum(min_sides, 1e-9))
        agreeing = (coverage[:, 0] * coverage[:, 1] > _MIN_COVERAGE).nonzero()[0]
        first, second = first[agreeing], second[agreeing]
        order = np.lexsort((second, -iou(first_visible[agreeing], second_visible[agreeing]), first))
        return first.searchsorted(np.append(indices, indices[-1] + 1)).tolist(), second[order].tolist()

    def _find_overlapping_pairs(self, indices: NDArray) -> tuple[NDArray, NDArray]:
        """Pair each of `indices` with the boxes of its class, in other tiles, that it overlaps."""
        xyxy, _, labels, tile_indices = self._candidates
        columns, rows = self._layout.column_spans, self._layout.row_spans
        owners, row_indices = _expand_ranges(*_find_spans(rows, xyxy[indices, 1], xyxy[indices, 3]))
        first = indices[owners]
        owners, column_indices = _expand_ranges(*_find_spans(columns, xyxy[first, 0], xyxy[first, 2]))
        first, tiles = first[owners], row_indices[owners] * len(columns) + column_indices
        is_other_tile = tiles != tile_indices[first]
        first = first[is_other_tile]
        groups = tiles[is_other_tile] * self._label_count + labels[first]
        owners, positions = _expand_ranges(self._group_offsets[groups], self._group_offsets[groups + 1])
        first, second = first[owners], self._by_group[positions]
        (x1, y1, x2, y2), (left, top, right, bottom) = xyxy.take(first, 0).T, xyxy.take(second, 0).T
        overlapping = ((x1 < right) & (left < x2) & (y1 < bottom) & (top < y2)).nonzero()[0]
        return first[overlapping], second[overlapping]


def _find_spans(spans: NDArray, starts: NDArray, ends: NDArray) -> tuple[NDArray, NDArray]:
    """Return the index range of the `spans` that each interval overlaps."""
    return spans[:, 1].searchsorted(starts, "right"), spans[:, 0].searchsorted(ends)


def _expand_ranges(starts: NDArray, ends: NDArray) -> tuple[NDArray, NDArray]:
    """Return the index of the range, and the value, for every value of every range."""
    counts = ends - starts
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) + (ends - counts.cumsum())[owners]


def _is_segment(xyxy: list[float], merged: list[float]) -> bool:
    """Return whether a box lies along a merged one and spans its thickness. NMS misses these by their IoU."""
    width = min(xyxy[2], merged[2]) - max(xyxy[0], merged[0])
    height = min(xyxy[3], merged[3]) - max(xyxy[1], merged[1])
    if width <= 0 or height <= 0:
        return False
    return (width / (xyxy[2] - xyxy[0])) * (height / (xyxy[3] - xyxy[1])) > _MIN_COVERAGE and (
        width > _MIN_COVERAGE * (merged[2] - merged[0]) or height > _MIN_COVERAGE * (merged[3] - merged[1])
    )


def _compute_sides(xyxy: NDArray) -> NDArray:
    return np.maximum(xyxy[..., 2:] - xyxy[..., :2], 0)
