"""How labels and images are read."""

from typing import Annotated

from pydantic import Field, field_validator

from flawgate.settings.section import Section

ClassName = Annotated[str, Field(pattern=r"^[^\p{Cc}]*[^\p{Cc}\s][^\p{Cc}]*$")]
RawValue = Annotated[int, Field(ge=0, le=65535)]


class DataSettings(Section):
    aliases: dict[str, ClassName] = Field(default_factory=dict)
    """From a name as it is written in labels to the class that it means."""
    distinct_classes: tuple[ClassName, ...] = ()
    """Classes of their own, however like another's their names are."""
    window: tuple[RawValue, RawValue] | None = None
    """The raw values of deep images that become black and white. Unset, the first deep images decide."""

    @field_validator("aliases")
    @classmethod
    def _no_chains(cls, aliases: dict[str, str]) -> dict[str, str]:
        for written, meant in aliases.items():
            if aliases.get(meant, meant) != meant:
                raise ValueError(f"{written!r} leads to {meant!r}, itself an alias; name the class directly")
        return aliases

    @field_validator("window")
    @classmethod
    def _rising(cls, window: tuple[int, int] | None) -> tuple[int, int] | None:
        if window and window[0] >= window[1]:
            raise ValueError("the first value must be below the second")
        return window
