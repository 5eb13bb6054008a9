"""Explains one image file, and saves the heat maps."""

from pathlib import Path
from typing import Any

from flawgate.errors import ImageError
from flawgate.explaining.explainer import Explainer, explain_anomaly
from flawgate.inspection.inspector import Inspector


def explain_file(model_directory: Path, version: str, image: Path, output_directory: Path) -> dict[str, Any]:
    """Return the service's reply, with the paths of heat maps for its detections and a flagged anomaly."""
    inspector = Inspector.load(model_directory, version)
    try:
        result = inspector.inspect_image(image)
    except ImageError as error:
        raise ImageError(f"{image} cannot be explained: {error}") from error
    explanations, paths = [], {}
    if result.detections:
        explanations.append(Explainer(model_directory).explain(result.pixels, result.detections))
    if result.anomaly and "anomaly" in result.reasons:
        analysis = inspector.detector.analyze_image(result.pixels, min_confidence=1.0)
        explanations.append(explain_anomaly(analysis, result.anomaly))
    for explanation in explanations:
        output_directory.mkdir(parents=True, exist_ok=True)
        for method in explanation.maps:
            paths[method] = str(output_directory / f"{image.stem}.{method}.jpg")
            explanation.overlay(method).save(paths[method], quality=90)
    return {"image": str(image), **result.to_dict(), "heat_maps": paths}
