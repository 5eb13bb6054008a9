"""How the benchmarks print a score."""

from flawgate.evaluation.bootstrap import Figure
from flawgate.evaluation.scoring import BOUND_CONFIDENCE


def percent(figure: Figure, sign: str = "") -> str:
    low, high = figure.bounds(BOUND_CONFIDENCE, lowest=-1.0 if sign else 0.0)
    return f"{100 * figure.value:{sign}.1f} [{100 * low:{sign}.1f}, {100 * high:{sign}.1f}]"
