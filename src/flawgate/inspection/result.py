"""The result of one inspection, and the HTTP reply with its OpenAPI schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NotRequired, Self, TypedDict, cast

from PIL import Image
from pydantic import Field, TypeAdapter, with_config
from pydantic_core import to_json

from flawgate.boxes import Box
from flawgate.imaging.drawing import boxes_as_jpeg, draw_boxes
from flawgate.inference.anomaly import Anomaly
from flawgate.rules.disposition import Disposition, Reason, convert_to_mm

Verdict = Literal["pass", "fail"]
_BoxXyxy = Annotated[
    list[float],
    Field(
        min_length=4, max_length=4, description="Left, top, right and bottom, in pixels of the upright image."
    ),
]


@with_config(extra="forbid")
class Detection(TypedDict):
    """A detected defect. It has a size where the rules have a scale."""

    label: str
    confidence: Annotated[float, Field(ge=0, le=1)]
    box_xyxy: _BoxXyxy
    width_mm: NotRequired[float]
    height_mm: NotRequired[float]


@with_config(extra="forbid")
class AnomalyReply(TypedDict):
    """The region that differs most from good parts. By default, a score over 1 sends the part to review."""

    score: float
    box_xyxy: _BoxXyxy


@with_config(extra="forbid")
class Reply(TypedDict):
    """The disposition of one image, and the findings that led to it."""

    model: Annotated[str, Field(description="The model version that inspected the image.")]
    verdict: Annotated[Verdict, Field(description="It is `pass` only when the disposition is.")]
    disposition: Disposition
    reasons: list[Reason]
    width: int
    height: int
    detections: Annotated[list[Detection], Field(description="The most confident first.")]
    review_detections: Annotated[list[Detection], Field(description="The boxes in the review band.")]
    anomaly: AnomalyReply | None


@dataclass(frozen=True, slots=True)
class InspectionResult:
    """The disposition of one image, and the findings that led to it."""

    model: str
    disposition: Disposition
    """What to do with the part. Ship it only if this is "pass"."""
    width: int
    height: int
    detections: list[Box]
    """The boxes at or above their thresholds that the rules count, the most confident first."""
    proposals: list[Box] = field(compare=False, repr=False)
    """All boxes down to the `min_confidence` of the inspection, before any rule is applied."""
    pixels: Any = field(compare=False, repr=False)
    """The image as the network was given it: upright, uint8, height × width × RGB."""
    thresholds: Mapping[str, float] = field(compare=False, repr=False)
    """The confidence thresholds that were applied, by class."""
    reasons: list[Reason] = field(default_factory=list)
    """Why the image does not pass."""
    review_detections: list[Box] = field(default_factory=list)
    """The boxes in the review band, below their thresholds."""
    anomaly: Anomaly | None = None
    """None if the version has no anomaly model."""
    mm_per_px: float | None = field(default=None, repr=False)
    _without_overrides: Any = field(default=None, compare=False, repr=False)

    @property
    def without_overrides(self) -> Self:
        """The result at the model's own thresholds: this one, unless the inspection overrode them."""
        return self._without_overrides or self

    @property
    def verdict(self) -> Verdict:
        """The binary form of `disposition`, in which a part for review fails."""
        return "pass" if self.disposition == "pass" else "fail"

    def to_dict(self) -> dict[str, Any]:
        """Return the reply that `POST /predict` gives for this image, without its id, timestamp and tags."""
        anomaly = self.anomaly
        reply: Reply = {
            "model": self.model,
            "verdict": self.verdict,
            "disposition": self.disposition,
            "reasons": [*self.reasons],
            "width": self.width,
            "height": self.height,
            "detections": self._serialize_boxes(self.detections),
            "review_detections": self._serialize_boxes(self.review_detections),
            "anomaly": {"score": anomaly.score, "box_xyxy": [*anomaly.box_xyxy]} if anomaly else None,
        }
        return cast("dict[str, Any]", reply)

    def to_json(self) -> bytes:
        """Return `to_dict()` as UTF-8 JSON."""
        return to_json(self.to_dict())

    def draw_detections(self) -> Image.Image:
        """Return the image with a captioned box around each finding. A small image is enlarged."""
        return draw_boxes(self.pixels, self.detections, self._list_review_boxes())

    def encode_drawing(self) -> bytes:
        """Return `draw_detections()` as a JPEG file."""
        return boxes_as_jpeg(self.pixels, self.detections, self._list_review_boxes())

    _repr_jpeg_ = encode_drawing

    def _list_review_boxes(self) -> list[Box]:
        if self.anomaly and "anomaly" in self.reasons:
            return [*self.review_detections, Box("anomaly", *self.anomaly.box_xyxy, self.anomaly.score)]
        return self.review_detections

    def _serialize_boxes(self, boxes: Sequence[Box]) -> list[Detection]:
        detections: list[Detection] = [
            {"label": box.label, "confidence": box.confidence, "box_xyxy": [*box.xyxy]} for box in boxes
        ]
        if mm_per_px := self.mm_per_px:
            for detection, box in zip(detections, boxes, strict=True):
                detection["width_mm"] = convert_to_mm(box.width, mm_per_px)
                detection["height_mm"] = convert_to_mm(box.height, mm_per_px)
        return detections


RESULT_ADAPTER = TypeAdapter(Reply)
