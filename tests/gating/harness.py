"""Runs the gate on a real dataset and registry, for models whose predictions are stated in advance."""

from pathlib import Path

from flawgate.artifacts.candidates import EvaluatedCandidate
from flawgate.artifacts.model_card import CARD_FILE, WEIGHTS_FILE, ModelCard, NetworkInterface
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.dataset.validation.statistics import compute_data_statistics
from flawgate.gating.evidence import CachedResults, GatedModel, ImageResult
from flawgate.gating.judging import collect_evidence, make_decision
from flawgate.gating.selection import select_references
from flawgate.imaging.framing import Framing
from flawgate.registry.registry import open_registry
from flawgate.rules.calibration import Calibration
from flawgate.rules.curve import OperatingRates
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.gate import GateSettings
from flawgate.settings.inspection import InspectionSettings
from flawgate.settings.rules import RuleSettings
from flawgate.settings.store import StoreSettings
from flawgate.settings.thresholds import ThresholdSettings
from tests.registry.publishing import make_half_recall_score, make_judgement, make_lineage, promote_version


class GateHarness:
    def __init__(self, root: Path):
        self.root, self.registry = root, open_registry(StoreSettings(), root)

    def write_model(
        self, name, dataset, predict, thresholds=None, *, weights=None, rules=None, other_precisions=None
    ):
        """Write a model trained on `dataset`, and cache `predict(sample)` as its boxes for each sample.

        `other_precisions` maps a precision to its own `predict`, or to None for no cached results.
        """
        directory = self.root / "models" / name
        network = NetworkInterface(
            classes=dataset.classes, framing=Framing(width=64, height=64), window=dataset.window
        )
        thresholds = dict.fromkeys(dataset.classes, 0.5) | (thresholds or {})
        predictors = {"float32": predict} | (other_precisions or {})
        rates = OperatingRates(escape_rate=None, false_reject_rate=None, review_rate=None)
        calibration = Calibration(
            thresholds=thresholds,
            review_thresholds={},
            anomaly_threshold=1,
            rates=rates,
            defective_parts=0,
            escape_bound=None,
            notes=(),
        )
        card = ModelCard(
            network=network,
            nms_iou=0.5,
            thresholds=thresholds,
            calibrations=dict.fromkeys(predictors, calibration),
            rules=rules or RuleSettings(),
        )
        card.save(directory / CARD_FILE)
        if weights:
            (directory / WEIGHTS_FILE).write_bytes(weights)
        statistics = compute_data_statistics(dataset.labelled)
        Provenance(settings={}, seen_images=(name,), statistics=statistics).save(directory / PROVENANCE_FILE)
        for precision in filter(predictors.get, predictors):
            model, results = GatedModel(directory, name, precision=precision), {}
            for sample in dataset.labelled:
                boxes = list(predictors[precision](sample))
                disposition = model.rules.decide_disposition(boxes).disposition
                results[sample.id] = ImageResult(disposition=disposition, proposals=boxes)
            CachedResults(results=results).save(model.get_cache_path(self.root / "cache"))
        return directory

    def promote_model(self, directory, dataset):
        origin = {"data_version": dataset.version, "data_digest": dataset.digest}
        model_lineage = make_lineage(directory.name).model_copy(update=origin)
        model = self.registry.register_model(
            directory, lambda *_: b"", model_lineage, make_judgement(directory.name)
        )
        promote_version(self.registry, model.version)

    def judge_model(self, directory, dataset, limits=None):
        """Return the decision on the model in `directory`, with every labelled image as a test image."""
        winner, settings = GatedModel(directory, directory.name), GateSettings(resamples=200)
        references = select_references(self.registry, winner.digest, self.root / "fetched")
        evidence = collect_evidence(
            winner, references, dataset, dataset.labelled, settings, self.root / "cache"
        )
        candidate = EvaluatedCandidate(
            name=winner.name,
            settings=CandidateSettings(),
            network=winner.card.network,
            data_version=dataset.version,
            data_digest=dataset.digest,
            start_digest=None,
            training_seconds=0,
            inspection=InspectionSettings(thresholds=limits or ThresholdSettings()),
            validation=make_half_recall_score(),
        )
        return make_decision((candidate,), winner.digest, references, evidence, settings, self.registry)
