"""The one sample type."""

from typing import Literal, get_args

from pydantic import Field

from flawgate.boxes import Box
from flawgate.records import Record

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)


class Appearance(Record):
    """What an image looks like, measured once at import so that no later step decodes it to check it."""

    brightness: float
    contrast: float
    sharpness: float
    fingerprint: str


class Sample(Record):
    id: str
    """SHA-256 of the image file."""
    suffix: str
    source_name: str
    """The image's path inside the source it came from, with forward slashes."""
    width: int
    height: int
    boxes: tuple[Box, ...] | None
    """None for an unlabelled image, empty for a good part."""
    appearance: Appearance
    deep: bool = False
    """Has over 8 bits a channel, and so is seen through the dataset's window."""
    part: str | None = None
    """The part or lot that the image shows, where the user named one."""
    group: str = ""
    """Shared by shots of one part and by copies of one image."""
    split: Split | None = None
    """Set when the image is first labelled, and never changed."""
    withheld: bool = False
    """Left out of its split's list, because its group turned out to reach into another split,
    or because it is in validation or test and was labelled from a model's boxes."""
    removed: bool = False
    pulled: str | None = Field(default=None, exclude_if=lambda digest: digest is None)
    """A digest of the boxes last taken from Label Studio, so that a pull takes only what was edited since."""

    @property
    def file(self) -> str:
        """The image's path inside the dataset directory."""
        return f"images/{self.id[:2]}/{self.id}{self.suffix}"
