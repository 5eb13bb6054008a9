"""Presents a sweep as a grid, with a row for each learning rate and a column for each batch size."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from flawgate.records import write_atomically

Scores = Mapping[tuple[float, int], float | None]
"""Validation mAP50 by learning rate and batch size. It is None where the candidate failed."""


def format_sweep_table(scores: Scores) -> str:
    rates, batch_sizes = _get_axes(scores)
    rows = [[f"{rate:g}", *(_format_score(scores[rate, size]) for size in batch_sizes)] for rate in rates]
    headers = ["Learning rate", *(f"Batch {size}" for size in batch_sizes)]
    return f"Validation mAP50, in percent:\n\n{tabulate(rows, headers, disable_numparse=True)}"


def draw_sweep_grid(candidate_name: str, scores: Scores, output_path: Path) -> None:
    """Write a heat map as a PNG file."""
    rates, batch_sizes = _get_axes(scores)
    figure = Figure(figsize=(2.5 + len(batch_sizes), 1.5 + 0.6 * len(rates)), layout="constrained")
    axes = figure.subplots()
    values = np.array([[scores[rate, size] for size in batch_sizes] for rate in rates], dtype=float)
    axes.imshow(values, cmap="Greens", alpha=0.6, aspect="auto")
    for row, column in np.ndindex(values.shape):
        axes.text(
            column, row, _format_score(scores[rates[row], batch_sizes[column]]), ha="center", va="center"
        )
    axes.set_xticks(range(len(batch_sizes)), [str(size) for size in batch_sizes])
    axes.set_yticks(range(len(rates)), [f"{rate:g}" for rate in rates])
    axes.set(xlabel="Batch size", ylabel="Learning rate")
    figure.suptitle(f"{candidate_name}\nValidation mAP50 (%)")
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=150)
    write_atomically(output_path, content.getvalue())


def _get_axes(scores: Scores) -> tuple[list[float], list[int]]:
    return sorted({rate for rate, _ in scores}), sorted({size for _, size in scores})


def _format_score(map50: float | None) -> str:
    return "failed" if map50 is None else f"{100 * map50:.1f}"
