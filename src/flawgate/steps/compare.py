"""Scores two registered versions on the current test split. The registry is only read."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from flawgate.artifacts.decision import describe_left_out
from flawgate.artifacts.version_comparison import (
    DifferingImage,
    DifferingPart,
    ScoredVersion,
    VersionComparison,
)
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import open_dataset
from flawgate.errors import DatasetError, SettingsError
from flawgate.evaluation.metrics import ModelPredictions
from flawgate.evaluation.scoring import score
from flawgate.evaluation.truth import Truth
from flawgate.gating.evidence import GatedModel, build_test_ground_truth, select_unseen_samples
from flawgate.records import ReadablePath
from flawgate.registry.registry import Registry
from flawgate.report.pictures import build_galleries
from flawgate.report.version_page import write_version_page
from flawgate.wording import some_of
from flawgate.workspace.layout import WorkspaceLayout


def compare_workspace_versions(
    workspace: WorkspaceLayout, first: str, second: str, report_path: Path | None = None
) -> VersionComparison:
    """Call `compare_versions`. `report_path` defaults to build/compare/FIRST-SECOND.html."""
    report_path = report_path or workspace.build / "compare" / f"{first}-{second}.html"
    return compare_versions(
        workspace.registry, first, second, workspace.data, workspace.state_directory, report_path
    )


def compare_versions(
    registry: Registry, first: str, second: str, data: ReadablePath, cache_directory: Path, report_path: Path
) -> VersionComparison:
    """Run both versions on the test images that neither was trained on, and write a page with charts.

    The rules of the newer version decide which labelled images count as defective.

    Raises:
        ModelError: A version does not exist.
        SettingsError: `first` and `second` are the same version.
        DatasetError: No test image is left.
    """
    versions = [registry.get_version(name) for name in (first, second)]
    if first == second:
        raise SettingsError(f"Expected two different versions, got {first} twice.")
    dataset = open_dataset(data)
    models = [
        GatedModel(registry.fetch_model(each.version, cache_directory / "models"), each.version, each.lineage)
        for each in versions
    ]
    test_samples = dataset.in_split("test")
    if not (samples := select_unseen_samples(test_samples, dataset, models)):
        raise DatasetError(
            f"The test split has {len(test_samples)} images, and none that is new to both versions. "
            "Import more parts."
        )
    ground_truth = build_test_ground_truth(
        samples, dataset, max(models, key=lambda model: int(model.name)).rules
    )
    results = [model.predict_samples(dataset, samples, cache_directory / "predictions") for model in models]
    first_scored, second_scored = (
        ScoredVersion(
            version=version.version,
            candidate=version.lineage.candidate,
            architecture=version.lineage.architecture,
            data_version=version.lineage.data_version,
            test=score(ground_truth, result.predictions, result.thresholds, result.dispositions),
        )
        for version, result in zip(versions, results, strict=True)
    )
    left_out = len(test_samples) - len(samples)
    remarks = [describe_left_out(left_out, len(samples))] if left_out else []
    for model, result in zip(models, results, strict=True):
        if unknown := [name for name in ground_truth.classes if name not in result.classes]:
            remarks.append(f"Version {model.name} was not trained on {some_of(unknown)}.")
    comparison = VersionComparison(
        data_version=dataset.version,
        versions=(first_scored, second_scored),
        left_out=left_out,
        differing_parts=_list_differing_parts(samples, ground_truth, *results),
        remarks=tuple(remarks),
        report=str(report_path),
    )
    galleries = build_galleries(dataset, ground_truth, results[1], results[0], f"version {second}")
    write_version_page(comparison, galleries, report_path)
    return comparison


def _list_differing_parts(
    samples: Sequence[Sample], ground_truth: Truth, first: ModelPredictions, second: ModelPredictions
) -> tuple[DifferingPart, ...]:
    assert first.dispositions is not None
    assert second.dispositions is not None
    images_by_group, part_names = defaultdict(list), {}
    for sample in sorted(samples, key=lambda sample: sample.source_name):
        dispositions = first.dispositions[sample.id], second.dispositions[sample.id]
        if dispositions[0] != dispositions[1]:
            is_defective = ground_truth.is_defective(sample.id)
            image = DifferingImage(
                file=sample.source_name, is_defective=is_defective, dispositions=dispositions
            )
            images_by_group[sample.group].append(image)
            part_names[sample.group] = sample.part or sample.group
    parts = (
        DifferingPart(part=part_names[group], images=tuple(images))
        for group, images in images_by_group.items()
    )
    return tuple(sorted(parts, key=lambda part: not any(image.is_defective for image in part.images)))
