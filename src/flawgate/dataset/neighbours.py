"""Index structures for grouping: random-projection trees, and connected components."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]
Link = tuple[int, int]
"""The indices of two images that belong to one group."""

_TREE_COUNT = 4
_BLOCK_SIZE = 256


def generate_leaves(keys: NDArray[np.integer], leaf_size: int) -> Iterator[Indices]:
    """Yield sorted indices of rows with similar `keys`, from balanced random-projection trees.

    Comparing the rows within each leaf takes linear time in total. The rows must be in random order.
    """
    all_indices = np.arange(len(keys))
    if len(keys) <= leaf_size * _TREE_COUNT:
        yield all_indices
        return
    for tree in range(_TREE_COUNT):
        pending = [all_indices]
        while pending:
            node = pending.pop()
            if len(node) <= leaf_size:
                yield node
                continue
            direction = np.subtract(keys[node[2 * tree]], keys[node[2 * tree + 1]], dtype=np.float64)
            projections = np.concatenate([keys[block] @ direction for block in generate_blocks(node)])
            ranked = node[np.argsort(projections, kind="stable")]
            # Full leaves give an image the same number of candidates in a dataset of any size.
            leaf_count = -(-len(node) // leaf_size)
            pending += map(np.sort, np.split(ranked, [len(node) * (leaf_count // 2) // leaf_count]))


def generate_blocks(rows: NDArray) -> Iterator[NDArray]:
    """Yield slices of `rows` that are small enough to stay in the CPU cache."""
    return (rows[start : start + _BLOCK_SIZE] for start in range(0, len(rows), _BLOCK_SIZE))


def label_components(node_count: int, links: Iterable[Link]) -> list[int]:
    """Return a label for each node, which is equal for nodes that `links` connect."""
    # Union-find. Importing scipy's version takes longer than grouping a thousand images.
    parents = list(range(node_count))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for first, second in links:
        parents[find_root(second)] = find_root(first)
    return [find_root(node) for node in range(node_count)]
