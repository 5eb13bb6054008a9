import numpy as np
import pytest

from flawgate.artifacts.validation import ValidationReport
from flawgate.boxes import Box
from flawgate.dataset.splitting import assign_splits
from flawgate.dataset.validation.checks import CHECKS
from flawgate.dataset.validation.statistics import compute_data_statistics
from flawgate.errors import FlawgateError
from flawgate.settings.validation import Limits, ValidationSettings
from flawgate.steps.validate import validate_dataset
from tests.dataset.frames import as_image, boxes_of, encode, ring, sample_of, save_dataset, surface

KINDS = [(), ("pit", "pit"), ("dent", "dent"), ("pit", "dent")]
HEALTHY = [sample_of(surface(seed), f"{seed}.png", boxes_of(*KINDS[seed % 4])) for seed in range(60)]
BLANK = as_image(np.zeros((64, 96)))


def odd(*boxes, picture=None):
    return [sample_of(picture or surface(99), "odd.png", boxes)]


def check(samples, directory, baseline=None, **stop):
    data = save_dataset(directory / "data", assign_splits(samples).samples)
    return validate_dataset(
        data, baseline, ValidationSettings(stop=Limits(**stop)), directory / "report.json"
    )


def test_every_limit_has_its_check():
    assert set(CHECKS) == {"missing_files", *Limits.model_fields}


def test_healthy_data_passes_in_silence(tmp_path, capfd):
    report = check(HEALTHY, tmp_path, compute_data_statistics(HEALTHY))
    assert report == ValidationReport.load(tmp_path / "report.json")
    assert report.format_summary() == "Checked 60 images and 90 boxes: 0 errors, 0 warnings."
    assert capfd.readouterr() == ("", "")


def test_a_dozen_images_pass_with_warnings(tmp_path):
    assert "Too few boxes to be measured" in check(HEALTHY[:12], tmp_path).format_summary()


@pytest.mark.parametrize(
    ("name", "added", "words"),
    [
        ("min_train_boxes_per_class", odd(*boxes_of("crack")), "crack (1 train, 0 val, 0 test)"),
        ("min_scored_boxes_per_class", odd(*boxes_of("crack")), "Too few boxes to be measured"),
        ("max_class_imbalance", odd(*boxes_of("crack")), "over 20 times the boxes of crack"),
        ("min_box_px", odd(Box("pit", 5, 5, 6, 9)), "odd.png (pit, 1×4 px)"),
        ("min_network_box_px", odd(Box("pit", 5, 5, 13, 13), picture=surface(99, (960, 640))), "8×8 px"),
        ("max_box_aspect_ratio", odd(Box("pit", 0, 5, 90, 6)), "over 50 times as long"),
        ("max_boxes_per_image", odd(*boxes_of("pit") * 101), "over 100 boxes: odd.png"),
        ("max_conflict_share", odd(*boxes_of("pit"), *boxes_of("dent")), "one box has two classes: odd.png"),
        ("min_contrast", odd(picture=BLANK), "look blank"),
    ],
    ids=lambda value: value if value in list(CHECKS) else "",
)
def test_a_warning_names_the_file_at_fault(name, added, words, tmp_path):
    [finding] = [finding for finding in check(HEALTHY + added, tmp_path).findings if finding.check == name]
    assert (finding.severity, finding.files) == ("warning", ("odd.png",))
    assert words in finding.message


def test_copies_are_counted_and_their_labels_compared(tmp_path):
    copies = [sample_of(encode(surface(n), "JPEG"), f"copy {n}.jpg", HEALTHY[n].boxes) for n in range(4)]
    findings = {f.check: f for f in check(HEALTHY + copies + odd(picture=surface(5)), tmp_path).findings}
    assert len(findings["max_duplicate_share"].files) == 5
    assert findings["max_conflict_share"].files == ("5.png", "odd.png")


@pytest.mark.parametrize("named", [False, True])
def test_look_alikes_across_splits_are_reported_until_parts_are_named(named, tmp_path):
    rings = [
        sample_of(ring(n), f"{n}.png", boxes_of("pit"), part=str(n) if named else None) for n in range(20)
    ]
    assert ("import with --group-by" in check(rings, tmp_path).format_summary()) is not named


def test_a_shift_from_the_champions_data_is_reported(tmp_path):
    darker = [
        sample_of(surface(n).point(lambda v: v - 60), f"{n}.png", s.boxes) for n, s in enumerate(HEALTHY)
    ]
    [finding] = check(darker, tmp_path, compute_data_statistics(HEALTHY)).findings
    assert "shifted from the champion's: brightness (median 128" in finding.message


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [
        ("min_train_boxes_per_class", 500, "under 500 in train: dent"),
        ("max_box_area_share", 0.01, r"over 1% of their image: 1.png \(pit, 8×20 px\)"),
        ("min_good_share", 0.5, "Good parts are 25.0% of the images, under 50.0%"),
        ("max_good_share", 0.1, "Good parts are 25.0% of the images, over 10.0%"),
    ],
)
def test_a_tightened_limit_stops_the_run_and_names_its_setting(limit, value, words, tmp_path):
    with pytest.raises(FlawgateError, match=rf"{words}.*\(validation.stop.{limit}\)"):
        check(HEALTHY, tmp_path, **{limit: value})


def test_a_defect_on_a_blank_frame_stops_the_run_after_the_report_is_saved(tmp_path):
    with pytest.raises(FlawgateError, match=r"Defects are labelled on blank frames: odd.png"):
        check(HEALTHY + odd(*boxes_of("pit"), picture=BLANK), tmp_path)
    assert ValidationReport.load(tmp_path / "report.json").filter_by_severity("error")[0].files == (
        "odd.png",
    )


def test_an_error_is_not_repeated_as_a_warning(tmp_path):
    with pytest.raises(FlawgateError, match="over 300 boxes"):
        check(HEALTHY + odd(*boxes_of("pit") * 301), tmp_path)
    findings = ValidationReport.load(tmp_path / "report.json").findings
    assert [finding.severity for finding in findings if finding.check == "max_boxes_per_image"] == ["error"]


def test_a_missing_image_file_stops_the_run(tmp_path):
    data = save_dataset(tmp_path / "data", assign_splits(HEALTHY).samples)
    (data / HEALTHY[7].file).unlink()
    with pytest.raises(
        FlawgateError, match=r"missing from the dataset: 7.png. Restore them with `flawgate run`"
    ):
        validate_dataset(data, None, ValidationSettings(), tmp_path / "report.json")


def test_no_data_is_an_error(tmp_path):
    with pytest.raises(FlawgateError, match="no labelled images"):
        validate_dataset(tmp_path / "data", None, ValidationSettings(), tmp_path / "report.json")
