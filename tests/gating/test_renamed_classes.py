"""The verdict on a pair of models must not depend on what their classes are called."""

import shutil
from pathlib import PurePosixPath

import pytest

from flawgate.dataset.renaming import rename_class
from flawgate.dataset.reverting import revert_dataset
from tests.dataset.exports import PIT, SCRATCH, Importer, picture, voc
from tests.gating.harness import GateHarness

PART_COUNT = 40
"""For each class."""
LABELS = {f"{index}.png": SCRATCH if index < PART_COUNT else PIT for index in range(2 * PART_COUNT)}


def import_labels(importer, new_names, shift_px=0, **options):
    boxes = {
        image: [(new_names.get(name, name), *(value + shift_px for value in xyxy))]
        for image, (name, *xyxy) in LABELS.items()
    }
    importer({image: picture(index) for index, image in enumerate(LABELS)} | voc(boxes), **options)


def run_renames(importer, *pairs):
    for old_name, new_name in pairs:
        rename_class(importer.directory, old_name, new_name)


RENAMES = {
    "none": lambda importer: None,
    "command": lambda importer: run_renames(importer, ("pit", "pore")),
    "alias": lambda importer: import_labels(importer, {}, settings={"aliases": {"pit": "pore"}}),
    "relabelled files": lambda importer: import_labels(importer, {"pit": "pore"}),
    "redrawn boxes": lambda importer: import_labels(importer, {"pit": "pore"}, shift_px=1),
    "all by command": lambda importer: run_renames(importer, ("pit", "pore"), ("scratch", "gouge")),
    "all by import": lambda importer: import_labels(importer, {"pit": "pore", "scratch": "gouge"}),
    "chain": lambda importer: (
        import_labels(importer, {"pit": "pore"}),
        run_renames(importer, ("pore", "void")),
    ),
    "swap by command": lambda importer: run_renames(
        importer, ("pit", "x"), ("scratch", "pit"), ("x", "scratch")
    ),
    "swap by import": lambda importer: import_labels(importer, {"pit": "scratch", "scratch": "pit"}),
    "merge": lambda importer: run_renames(importer, ("pit", "scratch")),
    "revert": lambda importer: (
        run_renames(importer, ("pit", "pore")),
        revert_dataset(importer.directory, 1),
    ),
}


@pytest.fixture(scope="module")
def first_version(tmp_path_factory):
    importer = Importer(tmp_path_factory.mktemp("first"))
    import_labels(importer, {})
    return importer.directory


@pytest.fixture
def importer(first_version, tmp_path):
    shutil.copytree(first_version, tmp_path / "data")
    return Importer(tmp_path)


@pytest.fixture
def gate(tmp_path):
    return GateHarness(tmp_path)


def make_predictor(missed=(), confidence=0.9):
    """Detect every box, except on the images whose index is in `missed`."""

    def predict(sample):
        is_missed = int(PurePosixPath(sample.source_name).stem) in missed
        return [] if is_missed else [box._replace(confidence=confidence) for box in sample.boxes]

    return predict


def compare_across_rename(gate, importer, rename, candidate_missed):
    """The champion misses 10 of the 40 scratches, and no pit."""
    gate.promote_model(gate.write_model("old", importer.dataset, make_predictor(range(10))), importer.dataset)
    rename(importer)
    candidate = gate.write_model("new", importer.dataset, make_predictor(candidate_missed))
    return gate.judge_model(candidate, importer.dataset)


@pytest.mark.parametrize("rename", RENAMES.values(), ids=RENAMES)
def test_a_candidate_with_40_percent_escapes_is_rejected(gate, importer, rename):
    decision = compare_across_rename(gate, importer, rename, candidate_missed=range(48, 80))
    assert (decision.judgement.test.escape_rate, decision.judgement.comparison.verdict) == (0.4, "reject")
    assert decision.champion_test.recall == 70 / 80


@pytest.mark.parametrize("rename", RENAMES.values(), ids=RENAMES)
def test_a_better_candidate_is_promoted(gate, importer, rename):
    decision = compare_across_rename(gate, importer, rename, candidate_missed=())
    assert (decision.judgement.comparison.verdict, decision.champion_remark) == ("promote", None)
    assert {check.against for check in decision.judgement.comparison.checks} == {"champion"}


def test_the_reasons_state_the_rename(gate, importer):
    decision = compare_across_rename(gate, importer, RENAMES["alias"], candidate_missed=())
    assert decision.judgement.comparison.reasons[-1] == "Version 1's class pit is compared as pore."


def test_a_champion_trained_after_a_rename_is_followed_through_its_revert(gate, importer):
    RENAMES["swap by import"](importer)
    decision = compare_across_rename(gate, importer, lambda _: revert_dataset(importer.directory, 1), ())
    assert decision.champion_test.recall == 70 / 80


def test_a_champion_trained_after_a_swap_keeps_its_names(gate, importer):
    RENAMES["swap by import"](importer)
    decision = compare_across_rename(gate, importer, lambda _: run_renames(importer, ("pit", "pore")), ())
    assert decision.champion_test.recall == 70 / 80


def test_merged_classes_keep_their_thresholds_and_detect_each_defect_once(gate, importer):
    def predict(sample):
        [box] = sample.boxes
        weak_scratch = box._replace(label="scratch", x1=0, x2=5, confidence=0.6)
        return [
            box._replace(label="scratch", confidence=0.9 if box.label == "scratch" else 0.6),
            weak_scratch,
            box._replace(label="pit", confidence=0.3),
        ]

    champion = gate.write_model("old", importer.dataset, predict, {"scratch": 0.8, "pit": 0.3})
    gate.promote_model(champion, importer.dataset)
    RENAMES["merge"](importer)
    decision = gate.judge_model(gate.write_model("new", importer.dataset, make_predictor()), importer.dataset)
    assert (decision.champion_test.precision, decision.champion_test.recall) == (1, 1)


def test_a_class_that_the_champion_lists_but_never_learnt_is_a_new_class(gate, importer):
    import_labels(importer, {"pit": "scratch"})
    champion = gate.write_model("old", importer.dataset, make_predictor())
    gate.promote_model(champion, importer.dataset)
    revert_dataset(importer.directory, 1)
    candidate = gate.write_model("new", importer.dataset, make_predictor(range(64, 80)))
    checks = gate.judge_model(candidate, importer.dataset).judgement.comparison.checks
    assert {
        (check.metric, check.against, check.outcome) for check in checks if check.class_name == "pit"
    } == {
        ("ap50", "limit", "pass"),
        ("escape_rate", "champion", "fail"),
    }
