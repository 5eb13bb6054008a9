"""The length of a training, and its schedules. `progress` runs from 0 to 1."""

import math
from typing import NamedTuple

from flawgate.settings.candidate import CandidateSettings


class _Preset(NamedTuple):
    step_count: int
    min_epochs: int
    max_epochs: int


_PRESETS = {
    "quick": _Preset(2500, 3, 100),
    "default": _Preset(6000, 10, 200),
    "thorough": _Preset(6000, 20, 300),
}
_FROM_SCRATCH_FACTOR = 2
_MIN_WARM_START_FRACTION = 0.08
_WARM_UP_FRACTION = 0.05
_AVERAGING_EXPONENT = 3
_CHAMPION_WEIGHT_AFTER_UPDATE = 0.14


def compute_epoch_count(candidate: CandidateSettings, example_count: int, new_fraction: float = 1.0) -> int:
    """Resolve `epochs: auto` to a number of steps, since a small dataset needs more epochs than a large one.

    `new_fraction` is the fraction of the data that the initial weights were not trained on.
    """
    if candidate.epochs != "auto":
        return candidate.epochs
    preset = _PRESETS[candidate.preset]
    epochs = preset.step_count * candidate.batch_size / example_count
    epochs = min(max(epochs, preset.min_epochs), preset.max_epochs)
    fraction = min(1.0, _MIN_WARM_START_FRACTION + new_fraction)
    return math.ceil(epochs * fraction * (1 if candidate.is_pretrained else _FROM_SCRATCH_FACTOR))


def compute_learning_rate_factor(progress: float, final_factor: float) -> float:
    """Return the factor of a linear warm-up, followed by a linear decay to `final_factor`."""
    return min(progress / _WARM_UP_FRACTION, 1.0) * (1 - progress * (1 - final_factor))


def compute_average_decay(previous_progress: float, progress: float, is_update: bool) -> float:
    """Return the decay of the weights' moving average for one step.

    The weights before progress `p` make up `p**3` of the final average, whatever the number of steps.
    An update uses a constant decay, so that its average retains some of the champion.
    """
    if is_update:
        return _CHAMPION_WEIGHT_AFTER_UPDATE ** (progress - previous_progress)
    return (previous_progress / progress) ** _AVERAGING_EXPONENT
