"""The input and the output of the training loop."""

from collections.abc import Sequence
from typing import NamedTuple

from flawgate.artifacts.candidates import EpochScore
from flawgate.models.network import Network
from flawgate.models.weights import Weights
from flawgate.training.checkpoint import Checkpoint
from flawgate.training.examples import Examples


class TrainingJob(NamedTuple):
    name: str
    network: Network
    classes: Sequence[str]
    train_examples: Examples
    validation_examples: Examples
    epoch_count: int
    checkpoint: Checkpoint
    is_update: bool = False
    """Whether this is a short warm start from the champion."""


class TrainingResult(NamedTuple):
    weights: Weights
    """Empty if training failed."""
    curve: tuple[EpochScore, ...] = ()
    resumed_seconds: float = 0.0
    """The training time before an interruption."""
    failure: str | None = None
