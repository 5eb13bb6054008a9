import hashlib
import random
import threading

import numpy as np
import pytest

from flawgate.boxes import Box
from flawgate.errors import ImageError, InvalidFrameError
from flawgate.imaging.decode import decode
from flawgate.imaging.raw import RawFormat
from flawgate.inspection.inspector import Inspector
from flawgate.inspection.result import InspectionResult
from flawgate.monitoring.capture import FrameCapture, is_uncertain
from flawgate.monitoring.frames import FrameStore, list_captured_frames, read_serial
from flawgate.monitoring.memory import ImageMemory
from flawgate.monitoring.monitor import Monitor
from flawgate.monitoring.observation import Observation, Tags
from flawgate.settings.relabel import CaptureLimits
from flawgate.settings.service import ServiceCaptureSettings
from flawgate.settings.store import StoreSettings
from flawgate.storage.local_store import LocalStore
from flawgate.storage.store import open_store
from tests.inference.stand_in import DARK, LIGHT, png, write_stand_in
from tests.labelling.line import encoded, surface

MEMORY = ImageMemory(2**30)
THRESHOLDS = {"crack": 0.4, "dent": 0.9}
UNCERTAIN = InspectionResult("1", "pass", 8, 8, [], [Box("crack", 0, 0, 5, 5, 0.39)], None, THRESHOLDS)
CERTAIN = InspectionResult("1", "pass", 8, 8, [], [], None, THRESHOLDS)


@pytest.fixture
def local_store(tmp_path):
    return LocalStore(tmp_path / "store")


@pytest.fixture
def s3_store(bucket, tmp_path):
    return open_store(StoreSettings(url=f"s3://{bucket.name}/line 1/", endpoint=bucket.endpoint), tmp_path)


@pytest.fixture(params=["local_store", pytest.param("s3_store", marks=pytest.mark.end_to_end)])
def store(request):
    return request.getfixturevalue(request.param)


def make_frame(seed, size=100):
    return random.Random(seed).randbytes(size)


def run_capture(store, frames, result=UNCERTAIN, error=None, serial=None, raw_format=None, **limits):
    capture = FrameCapture(store, CaptureLimits(**{"random_share": 0.0, **limits}), MEMORY)
    for content in frames:
        capture.observe(Observation("1", result, error, content, Tags(serial), raw_format=raw_format))
    capture.stop()
    return capture


@pytest.mark.parametrize(
    ("label", "confidence", "expected"),
    [
        ("crack", 0.19, False),
        ("crack", 0.21, True),
        ("crack", 0.59, True),
        ("crack", 0.61, False),
        ("dent", 0.4, False),
        ("dent", 0.94, True),
        ("dent", 0.96, False),
    ],
)
def test_a_box_is_uncertain_near_its_class_threshold(label, confidence, expected):
    assert is_uncertain([Box(label, 0, 0, 5, 5, confidence)], THRESHOLDS) is expected


def test_only_an_uncertain_frame_is_stored_once_and_unmodified(store):
    run_capture(store, [make_frame(1), make_frame(1)])
    run_capture(store, [make_frame(2)], CERTAIN)
    [frame] = list_captured_frames(store)
    assert (frame.id, frame.capture_reason) == (hashlib.sha256(make_frame(1)).hexdigest(), "uncertain")
    assert store.read(frame.key) == make_frame(1)


def test_uncertainty_is_relative_to_the_models_threshold_despite_an_override(local_store, tmp_path):
    inspector = Inspector.load(write_stand_in(tmp_path / "model"), "1", "cpu")
    monitor = Monitor(ServiceCaptureSettings(store=local_store.url, random_share=0), 1, MEMORY)
    min_confidence, uncertain_image = monitor.compute_min_confidence(inspector), png(175)  # Confidence 0.3.
    for image, threshold in [(DARK, 0.9), (LIGHT, 0.1), (uncertain_image, 0.9)]:
        result = inspector.inspect_image(image, {"pit": threshold}, min_confidence=min_confidence)
        monitor.observe(Observation("1", result, None, image))
    monitor.stop()
    assert [local_store.read(frame.key) for frame in list_captured_frames(local_store)] == [uncertain_image]


def test_random_sampling_is_independent_of_the_result(local_store):
    run_capture(local_store, [make_frame(1)], random_share=1.0)
    run_capture(local_store, [make_frame(2)], CERTAIN, random_share=1.0)
    assert [frame.capture_reason for frame in list_captured_frames(local_store)] == ["random", "random"]


def test_uncertain_frames_are_rate_limited(local_store):
    run_capture(local_store, map(make_frame, range(20)), uncertain_per_minute=3)
    assert len(list_captured_frames(local_store)) == 3


def test_a_raw_buffer_is_stored_as_an_image_file_with_its_serial(store):
    run_capture(store, [bytes(range(64))], serial="../SN 1", raw_format=RawFormat("Mono8", 8, 8))
    [frame] = list_captured_frames(store)
    assert decode(store.read(frame.key))[..., 0].tobytes() == bytes(range(64))
    assert read_serial(store, frame.key) == "../SN 1"


def make_noise(level, seed, dtype=np.uint8):
    return encoded(np.random.default_rng(seed).normal(level, 3, (240, 320)).clip(0).astype(dtype))


@pytest.mark.parametrize(
    ("error", "make_content", "expected_count"),
    [
        (InvalidFrameError("", "unfamiliar"), lambda seed: encoded(surface(seed)), 6),
        (InvalidFrameError("", "unfamiliar"), lambda seed: make_noise(128, seed), 6),
        (InvalidFrameError("", "too_dark"), lambda seed: encoded(surface(seed) // 5), 6),
        (InvalidFrameError("", "too_dark"), lambda seed: make_noise(4, seed), 0),
        (InvalidFrameError("", "too_dark"), lambda seed: make_noise(200, seed, np.uint16), 0),
        (InvalidFrameError("", "too_bright"), lambda seed: png(255), 0),
        (ImageError("not a readable image"), make_frame, 0),
    ],
    ids=["new product", "smooth product", "dark product", "lens cap", "16-bit lens cap", "white", "corrupt"],
)
def test_invalid_frames_are_rate_limited_and_blank_ones_are_not_stored(
    local_store, error, make_content, expected_count
):
    capture = run_capture(local_store, map(make_content, range(10)), None, error, random_share=1.0)
    reasons = [frame.capture_reason for frame in list_captured_frames(local_store)]
    assert (reasons, capture.problem) == (["invalid"] * expected_count, None)


def test_a_serial_is_evicted_with_its_frame(local_store):
    writer = FrameStore(local_store, "random", limit_bytes=5000)
    for index in range(100):
        writer.put(make_frame(index), f"SN{index}")
    files, frames = local_store.list_files("captured/format-1/random"), list_captured_frames(local_store)
    assert sum(file.size for file in files) <= 5000
    assert len(files) == 2 * len(frames) > 40
    assert all(frame.has_tags for frame in frames)


def test_ten_writers_stay_within_the_limit_and_evict_only_the_oldest_frames(local_store):
    limit_bytes = 20_000
    local_store.write("captured/format-1/uncertain/notes.txt", b"not a frame")
    writers = [FrameStore(local_store, "uncertain", limit_bytes) for _ in range(10)]
    for index in range(400):
        writers[index % 10].put(make_frame(index))
        assert sum(frame.size for frame in list_captured_frames(local_store)) <= limit_bytes
    contents = {local_store.read(frame.key) for frame in list_captured_frames(local_store)}
    assert contents >= set(map(make_frame, range(250, 400)))
    assert local_store.read("captured/format-1/uncertain/notes.txt")


def test_uncertain_frames_do_not_evict_random_ones(store):
    run_capture(store, [make_frame(0)], random_share=1.0, max_mb=0.004)
    run_capture(store, map(make_frame, range(1, 41)), max_mb=0.004)
    reasons = [frame.capture_reason for frame in list_captured_frames(store)]
    assert reasons.count("random") == 1
    assert 0 < reasons.count("uncertain") <= 30


def test_an_oversized_frame_is_reported_and_evicts_nothing(local_store):
    capture = run_capture(local_store, [make_frame(1), make_frame(2, size=5000)], max_mb=0.004)
    assert "Raise capture.max_mb" in capture.problem
    assert len(list_captured_frames(local_store)) == 1


def test_a_store_error_is_logged_once_and_not_raised(tmp_path, caplog):
    (tmp_path / "file").touch()
    capture = run_capture(LocalStore(tmp_path / "file"), map(make_frame, range(5)))
    assert "Not a directory" in capture.problem
    assert caplog.text.count("not captured") == 1


def test_a_blocked_store_blocks_no_request_and_the_queue_is_bounded(tmp_path):
    unblock_event, written_keys = threading.Event(), []

    class BlockedStore(LocalStore):
        def write(self, key, content):
            unblock_event.wait()
            written_keys.append(key)

    capture = FrameCapture(BlockedStore(tmp_path), CaptureLimits(random_share=1.0), MEMORY)
    for _ in range(100):
        capture.observe(Observation("1", CERTAIN, None, bytes(4 * 2**20)))
    unblock_event.set()
    capture.stop()
    assert len(written_keys) == 4
