"""What the data must look like before training."""

from typing import Annotated

from pydantic import Field

from flawgate.settings.section import Section

Count = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0)]
Ratio = Annotated[float, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]


class Limits(Section):
    """A limit of None is not checked. These defaults stop a run."""

    min_train_boxes_per_class: Count | None = None
    min_scored_boxes_per_class: Count | None = None
    """In val, and in test."""
    max_class_imbalance: Ratio | None = None
    min_box_px: Amount | None = None
    """A box's short side, in the image."""
    min_network_box_px: Amount | None = None
    """A box's short side, as the network sees it."""
    max_box_area_share: Share | None = None
    max_box_aspect_ratio: Ratio | None = None
    max_boxes_per_image: Count | None = 300
    min_good_share: Share | None = None
    max_good_share: Share | None = None
    max_duplicate_share: Share | None = None
    max_conflict_share: Share | None = 0.25
    max_look_alike_share: Share | None = None
    """Of the val and test images, counting those whose part is not named."""
    min_contrast: Amount | None = None
    min_contrast_with_boxes: Amount | None = 0.01
    max_shift: Share | None = None


class WarningLimits(Limits):
    """These defaults put a warning in the report."""

    min_train_boxes_per_class: Count | None = 20
    min_scored_boxes_per_class: Count | None = 5
    max_class_imbalance: Ratio | None = 20
    min_box_px: Amount | None = 2
    min_network_box_px: Amount | None = 2
    max_box_aspect_ratio: Ratio | None = 50
    max_boxes_per_image: Count | None = 100
    min_good_share: Share | None = 0.01
    max_good_share: Share | None = 0.95
    max_duplicate_share: Share | None = 0.05
    max_conflict_share: Share | None = 0
    max_look_alike_share: Share | None = 0.25
    min_contrast: Amount | None = 2
    min_contrast_with_boxes: Amount | None = None
    max_shift: Share | None = 0.2


class ValidationSettings(Section):
    stop: Limits = Limits()
    warn: WarningLimits = WarningLimits()
