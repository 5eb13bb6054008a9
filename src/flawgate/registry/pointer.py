"""The champion pointer, and the state derived from its history."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from flawgate.records import Document, Record
from flawgate.registry.version import VersionName


class Move(Record):
    generation: int
    at: datetime
    action: Literal["promote", "rollback"]
    by_gate: bool
    champion: VersionName
    previous: VersionName | None
    best_so_far: VersionName
    """The best champion so far. The gate also compares against it, so regressions cannot accumulate."""
    reason: Annotated[str, Field(min_length=1)]


class Pointer(Document):
    """The champion is derived from the history, so one atomic write updates both."""

    history: tuple[Move, ...] = ()

    @property
    def generation(self) -> int:
        return len(self.history)

    @property
    def champion(self) -> str | None:
        return self.history[-1].champion if self.history else None

    @property
    def best_so_far(self) -> str | None:
        return self.history[-1].best_so_far if self.history else None

    @property
    def fallbacks(self) -> list[str]:
        """The champions that repeated rollbacks would restore, in that order."""
        return self._replay_history()[0][-2::-1]

    @property
    def withdrawn(self) -> dict[str, Move]:
        """The versions that were rolled back or manually replaced, each with the move that did so."""
        return self._replay_history()[1]

    def drop_last_move(self) -> "Pointer":
        return Pointer(history=self.history[:-1])

    def _replay_history(self) -> tuple[list[str], dict[str, Move]]:
        champion_stack: list[str] = []
        withdrawn: dict[str, Move] = {}
        for move in self.history:
            if move.action == "rollback":
                while champion_stack and champion_stack[-1] != move.champion:
                    withdrawn[champion_stack.pop()] = move
            elif move.champion != move.previous:
                champion_stack.append(move.champion)
                if move.previous and not move.by_gate:
                    withdrawn[move.previous] = move
            withdrawn.pop(move.champion, None)
        return champion_stack, withdrawn

    @model_validator(mode="after")
    def _validate_history(self) -> Self:
        previous = None
        for generation, move in enumerate(self.history, start=1):
            if (move.generation, move.previous) != (generation, previous):
                raise ValueError(f"move {generation} is inconsistent with the preceding move")
            previous = move.champion
        return self
