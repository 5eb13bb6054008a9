"""The `illustrate` step: computes the report's heat maps, for one validation detection of each class."""

from pathlib import Path

from flawgate.artifacts.candidates import MODEL_DIRECTORY, EvaluatedCandidate
from flawgate.artifacts.digests import compute_model_digest
from flawgate.artifacts.heat_maps import HeatMap, HeatMaps
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.versions import Dataset, open_dataset
from flawgate.explaining.explainer import Explainer
from flawgate.inference.detector import Detector
from flawgate.inspection.inspector import Inspector
from flawgate.records import ReadablePath
from flawgate.report.pictures import MOST_PICTURES, data_url, region_around

_MAX_IMAGES_PER_CLASS = 3


def illustrate_candidate(
    evaluated_directory: Path, data: ReadablePath, splits_path: Path, output_path: Path
) -> HeatMaps:
    candidate, heat_maps = EvaluatedCandidate.load_from_directory(evaluated_directory), HeatMaps()
    if candidate.network.classes and not candidate.failure:
        splits, model_directory = SplitLists.load(splits_path), evaluated_directory / MODEL_DIRECTORY
        heat_maps = _compute_heat_maps(model_directory, candidate.name, open_dataset(data), splits)
    heat_maps.save(output_path)
    return heat_maps


def _compute_heat_maps(model_directory: Path, name: str, dataset: Dataset, splits: SplitLists) -> HeatMaps:
    inspector, explainer = Inspector(Detector(model_directory), name), Explainer(model_directory)
    samples, maps = splits.get_samples("val", dataset), []
    for label in dataset.classes[:MOST_PICTURES]:
        examples = [sample for sample in samples if any(box.label == label for box in sample.boxes or ())]
        for sample in examples[:_MAX_IMAGES_PER_CLASS]:
            result = inspector.inspect_image(dataset.image_bytes(sample), check_frame=False)
            if box := next((box for box in result.detections if box.label == label), None):
                region = region_around(box, sample.width, sample.height)
                picture = data_url(explainer.explain(result.pixels, [box]).tinted(part=region.slices))
                maps.append(HeatMap(image=sample.id, box=box, region=region, data_url=picture))
                break
    return HeatMaps(model_digest=compute_model_digest(model_directory), maps=tuple(maps))
