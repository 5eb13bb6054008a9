"""The champion's predictions on the images that relabelling chooses from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from flawgate.boxes import Box
from flawgate.errors import ImageError
from flawgate.evaluation.class_mapping import ClassMapping
from flawgate.imaging.decode import Window, decode
from flawgate.inference.streaming import map_in_parallel
from flawgate.inspection.inspector import Inspector
from flawgate.inspection.result import InspectionResult
from flawgate.labelling.looks import Look, look_at
from flawgate.progress import track
from flawgate.rules import filter_by_threshold

_MIN_CONFIDENCE = 0.02
_MAX_BOXES = 30


class ImagePrediction(NamedTuple):
    features: Look
    boxes: list[Box]
    """The most confident boxes, including those below their thresholds."""


class Champion:
    def __init__(
        self,
        inspector: Inspector,
        ap50: Mapping[str, float | None],
        dataset_window: Window | None,
        class_names: Mapping[str, str] | None = None,
    ) -> None:
        """`ap50` is the validation AP50 of each model class, and `class_names` its current name."""
        self.version, self.inspector = inspector.version, inspector
        names = class_names or {name: name for name in inspector.thresholds}
        self._mapping = ClassMapping(names, inspector.thresholds, inspector.detector.card.nms_iou)
        self.thresholds = self._mapping.thresholds
        self.ap50 = self._mapping.map_scores({name: ap50.get(name) or 0.0 for name in inspector.thresholds})
        # An 8-bit model refuses high-bit-depth images, but can pre-label them as the labeller will see them.
        self._fallback_window = None if inspector.detector.card.network.window else dataset_window

    def inspect_image(self, content: bytes) -> InspectionResult:
        image = decode(content, self._fallback_window) if self._fallback_window else content
        result = self.inspector.inspect_image(image, min_confidence=_MIN_CONFIDENCE, check_frame=False)
        proposals = self._mapping.map_boxes(result.proposals)
        return replace(
            result, proposals=proposals, detections=filter_by_threshold(proposals, self.thresholds)
        )

    def predict_items[Item](
        self, items: Sequence[Item], read: Callable[[Item], bytes | None], description: str
    ) -> Iterator[tuple[Item, ImagePrediction]]:
        """Skip each item for which `read` returns None or bytes that cannot be decoded."""

        def predict_item(item: Item) -> ImagePrediction | None:
            try:
                result = self.inspect_image(read(item) or b"")
            except ImageError:
                return None
            boxes = result.proposals[:_MAX_BOXES]
            anomaly = result.anomaly if "anomaly" in result.reasons and not result.detections else None
            return ImagePrediction(look_at(result.pixels, boxes, self.thresholds, anomaly), boxes)

        predictions = track(
            map_in_parallel(self.inspector.detector, predict_item, items), description, len(items)
        )
        return ((item, prediction) for item, prediction in zip(items, predictions, strict=True) if prediction)
