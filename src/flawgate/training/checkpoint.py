"""The state from which an interrupted training resumes."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from flawgate.records import write_atomically


@dataclass(frozen=True)
class Checkpoint:
    """One candidate's state, as tensors and plain values."""

    directory: Path
    candidate_name: str
    input_digest: str
    """Identifies the data and settings, so that a checkpoint of other inputs is not resumed."""

    @property
    def path(self) -> Path:
        return self.directory / f"{self.candidate_name}.{self.input_digest}.pt"

    def save(self, state: dict[str, Any]) -> None:
        content = io.BytesIO()
        torch.save(state, content)
        write_atomically(self.path, content.getvalue())

    def load(self) -> dict[str, Any] | None:
        return torch.load(self.path, map_location="cpu", weights_only=True) if self.path.exists() else None

    def delete(self) -> None:
        """Delete the candidate's checkpoints, including those of earlier inputs."""
        for path in self.directory.glob(f"{self.candidate_name}.*.pt"):
            path.unlink(missing_ok=True)
