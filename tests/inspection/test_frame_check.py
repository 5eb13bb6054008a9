import pickle
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.artifacts.frame_limits import WHITENING_FILE, FrameLimits
from flawgate.artifacts.model_card import CARD_FILE, ModelCard
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.data_statistics import Distribution
from flawgate.dataset.appearance import measure_appearance
from flawgate.errors import InvalidFrameError
from flawgate.gating.frame_fit import FrameRecord, fit_frame_limits
from flawgate.imaging.exposure import measure_exposure
from flawgate.inspection.frame_check import FrameCheck
from flawgate.inspection.inspector import Inspector
from flawgate.settings.frame_check import FrameCheckSettings
from flawgate.settings.rules import RuleSettings
from flawgate.steps.predict import predict_files
from tests.inference.stand_in import write_stand_in


def generate_frame(seed):
    """A textured grey surface, which the stand-in model passes."""
    rng = np.random.default_rng(seed)
    texture = cv2.GaussianBlur(rng.normal(size=(96, 96)), (0, 0), 0.7)
    grey = rng.uniform(140, 160) + texture * rng.uniform(40, 60) + np.linspace(-25, 25, 96)
    return np.dstack([grey.clip(0, 255).astype(np.uint8)] * 3)


def fill_rows(pixels, row_count, value):
    return np.concatenate([np.full_like(pixels[:row_count], value), pixels[row_count:]])


def fit_limits(frames, embeddings=None, sizes=((96, 96),) * 2, deep=False, **settings):
    samples = [SimpleNamespace(width=w, height=h, group=str(i), deep=deep) for i, (w, h) in enumerate(sizes)]
    records = [
        FrameRecord(str(index), measure_exposure(frame), None if embeddings is None else embeddings[index])
        for index, frame in enumerate(frames)
    ]
    return fit_frame_limits(samples, records[10:], [records[:10]], FrameCheckSettings(**settings))


def load_inspector(directory, window=None, fitted=None, **card_values):
    if fitted:
        card_values["frame_check"], arrays = fitted
        for name, array in arrays.items():
            np.save(directory / name, array)
    card = ModelCard.load(directory / CARD_FILE)
    network = card.network.model_copy(update={"window": window})
    card.model_copy(update=card_values | {"network": network}).save(directory / CARD_FILE)
    return Inspector.load(directory, "1", "cpu")


def get_reason(inspector, image, **options):
    try:
        inspector.inspect_image(image, **options)
    except InvalidFrameError as error:
        return error.reason
    return None


FRAMES = [generate_frame(seed) for seed in range(40)]
FRAME = generate_frame(99)
FAULTS = {
    "black": (FRAME * 0, "too_dark"),
    "10% light": (FRAME // 10, "too_dark"),
    "saturated": (cv2.convertScaleAbs(FRAME, alpha=1.6), "too_bright"),
    "blank": (np.full_like(FRAME, 150), "no_part"),
    "blurred": (cv2.GaussianBlur(FRAME, (0, 0), 2), "blurred"),
    "cropped": (FRAME[:80], "resolution"),
    "one pixel": (FRAME[:1, :1, 0], "resolution"),
    "enlarged": (cv2.resize(FRAME, None, fx=2, fy=2), "resolution"),
    "16-bit": (FRAME.astype(np.uint16) * 257, "bit_depth"),
}


@pytest.fixture
def model_directory(tmp_path):
    return write_stand_in(tmp_path / "model")


@pytest.fixture
def inspector(model_directory):
    return load_inspector(model_directory, fitted=fit_limits(FRAMES))


def test_a_faulty_frame_is_refused_with_its_reason(inspector):
    noise = np.random.default_rng(0).integers(60, 200, FRAME.shape, np.uint8)
    faults = FAULTS | {
        "half read out": (fill_rows(FRAME, 48, 0), "too_dark"),
        "other texture": (noise, "unfamiliar"),
    }
    reasons = {name: get_reason(inspector, image) for name, (image, _) in faults.items()}
    assert reasons == {name: expected for name, (_, expected) in faults.items()}


def test_sound_frames_are_inspected_even_with_a_large_defect(inspector):
    frames = [generate_frame(seed) for seed in range(100, 200)]
    frames += [fill_rows(FRAME, 10, grey) for grey in (0, 60, 255)]
    assert {get_reason(inspector, frame) for frame in frames} == {None}


def test_blur_is_detected_under_sensor_noise():
    rng = np.random.default_rng(0)

    def generate_blocks(sigma):
        blocks = rng.uniform(40, 200, (8, 8)).repeat(16, axis=0).repeat(16, axis=1)
        grey = cv2.GaussianBlur(blocks, (0, 0), sigma) + rng.normal(0, 4, blocks.shape)
        return np.dstack([grey.astype(np.uint8)] * 3)

    check = FrameCheck(*fit_limits([generate_blocks(0.3) for _ in range(20)]))
    assert check.find_content_error(generate_blocks(0.3), {}) is None
    assert "is blurred: its edge ratio" in str(check.find_content_error(generate_blocks(4), {}))


def test_a_threshold_override_does_not_bypass_the_check(inspector):
    assert get_reason(inspector, FRAME * 0, thresholds={"pit": 1.0}) == "too_dark"


def test_a_refused_frame_still_has_boxes_for_labelling_and_scoring(inspector):
    with pytest.raises(
        InvalidFrameError, match=r"too dark: its 99th percentile is \d+, and the min"
    ) as caught:
        inspector.inspect_image(FRAME // 10)
    assert caught.value.result == inspector.inspect_image(FRAME // 10, check_frame=False)
    assert pickle.loads(pickle.dumps(caught.value)).reason == "too_dark"


def test_predict_reports_the_reason_and_no_verdict(inspector, tmp_path):
    cv2.imwrite(path := tmp_path / "cropped.png", FRAME[:80])
    (reply,) = predict_files(inspector, [path], tmp_path / "drawings")
    assert (set(reply), reply["reason"]) == ({"image", "error", "reason"}, "resolution")
    assert "96×80 px, and the training images are 96×96 px" in reply["error"]


def test_a_16_bit_model_refuses_12_and_8_bits(model_directory):
    inspector = load_inspector(model_directory, (0, 65535), fitted=fit_limits(FRAMES, deep=True))
    values = FRAME.astype(np.uint16) * 257
    assert [get_reason(inspector, x) for x in (values, values >> 4, FRAME)] == [None, "too_dark", "bit_depth"]


def test_a_frame_outside_every_region_is_refused(model_directory):
    inspector = load_inspector(model_directory, rules=RuleSettings(inspect_regions=((90, 0, 96, 96),)))
    assert [get_reason(inspector, image) for image in (FRAME, FRAME[:, :90])] == [None, "resolution"]


def test_a_format_1_version_is_checked_against_its_stored_statistics(model_directory):
    appearances = [dict(measure_appearance(frame), image_size_px=96.0) for frame in FRAMES]
    names = ("brightness", "contrast", "sharpness", "image_size_px")
    distributions = {name: Distribution.from_values(each[name] for each in appearances) for name in names}
    provenance = Provenance.load(model_directory / PROVENANCE_FILE)
    statistics = provenance.statistics.model_copy(update={"distributions": distributions})
    provenance.model_copy(update={"statistics": statistics}).save(model_directory / PROVENANCE_FILE)
    inspector = load_inspector(model_directory, format=1)
    assert {get_reason(inspector, generate_frame(seed)) for seed in range(100, 150)} == {None}
    reasons = {name: get_reason(inspector, image) for name, (image, _) in FAULTS.items()}
    # Blur also takes this texture's contrast, which is checked first.
    assert reasons == {name: reason for name, (_, reason) in FAULTS.items()} | {"blurred": "no_part"}


def test_a_black_frame_in_the_dataset_does_not_disable_the_check():
    check = FrameCheck(*fit_limits([*FRAMES, FRAME * 0]))
    assert check.find_content_error(FRAME // 10, {}).reason == "too_dark"


def test_the_embedding_limit_holds_on_new_frames_with_more_features_than_frames():
    embeddings = np.random.default_rng(0).normal(size=(540, 200)).astype(np.float32)
    check = FrameCheck(*fit_limits(FRAMES, embeddings))
    assert not any(check.find_content_error(FRAME, {"embedding": row[None]}) for row in embeddings[40:])
    for outlier in (embeddings[-1:] + 30, embeddings[-1:] * np.nan):
        assert check.find_content_error(FRAME, {"embedding": outlier}).reason == "unfamiliar"


def test_a_failed_frame_may_be_twice_as_far_from_the_training_frames():
    whitening = np.array([[0], [1], [0], [1]], np.float32)
    check, outputs = (
        FrameCheck(FrameLimits(max_embedding_distance=1), {WHITENING_FILE: whitening}),
        {"embedding": np.sinh([[1.2]])},
    )
    assert [bool(check.find_content_error(FRAME, outputs, is_failed)) for is_failed in (False, True)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("sizes", "accepted", "refused"),
    [
        ([(640, 480)] * 2, [(640, 480), (636, 480)], [(480, 640), (600, 480), (160, 120)]),
        ([(640, 480), (1280, 960)] * 2, [(640, 480), (1280, 960)], [(960, 720)]),
        ([(width, 200) for width in range(300, 600, 15)], [(280, 205), (620, 200)], [(200, 200), (400, 100)]),
    ],
    ids=["one camera", "two cameras", "cut to each part"],
)
def test_sizes_may_vary_as_much_as_they_do_between_parts(sizes, accepted, refused):
    check = FrameCheck(*fit_limits(FRAMES, sizes=sizes))
    assert [size for size in accepted + refused if check.find_format_error(*size, False)] == refused


def test_settings_skip_checks_and_widen_margins():
    reasons = ("resolution", "bit_depth", "too_dark", "too_bright", "no_part", "blurred", "unfamiliar")
    limits, arrays = fit_limits(FRAMES, np.eye(40), skip=reasons)
    assert (limits.model_copy(update={"size_tolerance": 0}), arrays) == (FrameLimits(), {})
    checks = [
        FrameCheck(*fit_limits(FRAMES, tolerance=tolerance, skip=("unfamiliar",))) for tolerance in (1.0, 2.0)
    ]
    assert [bool(check.find_content_error(FRAME // 3, {})) for check in checks] == [True, False]


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 255))
def test_a_frame_of_any_size_can_be_measured(height, width, grey):
    exposure = measure_exposure(np.full((height, width, 3), grey, np.uint8))
    assert (exposure.brightness, exposure.highlight, exposure.sharpness) == (pytest.approx(grey), grey, 0)
