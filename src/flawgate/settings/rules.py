"""The plant's rules: which detections count, and how many a good part may have."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from flawgate.settings.section import Section

MIN_CONFIDENCE = 0.001
"""The lowest confidence that a detector reports."""


def _validate_region(region_xyxy: tuple[float, ...]) -> tuple[float, ...]:
    left, top, right, bottom = region_xyxy
    if not (0 <= left < right and 0 <= top < bottom):
        raise ValueError("a region must satisfy 0 <= left < right and 0 <= top < bottom")
    if max(right, bottom) <= 1:
        raise ValueError("a region is in pixels, not in fractions of the image")
    return region_xyxy


Confidence = Annotated[float, Field(ge=MIN_CONFIDENCE, le=1)]
RegionXyxy = Annotated[tuple[float, float, float, float], AfterValidator(_validate_region)]
Regions = Annotated[tuple[RegionXyxy, ...], Field(max_length=50)]


class ClassRules(Section):
    # Unset, each is chosen on validation.
    threshold: Confidence | None = None
    review_threshold: Confidence | None = None
    # Of a box's longer side.
    min_size_mm: Annotated[float, Field(gt=0)] | None = None
    max_count: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _validate_review_band(self) -> Self:
        if self.threshold and self.review_threshold and self.review_threshold > self.threshold:
            raise ValueError(
                f"review_threshold must be at most threshold ({self.threshold}), got {self.review_threshold}"
            )
        return self


class RuleSettings(Section):
    mm_per_px: Annotated[float, Field(gt=0)] | None = None
    classes: dict[str, ClassRules] = Field(default_factory=dict)
    # Left, top, right and bottom, in pixels of the upright image. With no region, all of it is inspected.
    inspect_regions: Regions = ()
    ignore_regions: Regions = ()
    # Unset, it is 1, or higher where thresholds.max_review_rate requires that.
    anomaly_threshold: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _validate_scale(self) -> Self:
        for name, rules in self.classes.items():
            if rules.min_size_mm and not self.mm_per_px:
                raise ValueError(f"classes.{name}.min_size_mm requires mm_per_px")
        return self
