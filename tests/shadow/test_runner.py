"""The worker's side of a trial, with the real child process."""

import os
import signal
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from flawgate.artifacts.digests import compute_checksum
from flawgate.imaging.raw import RawFormat
from flawgate.inspection.inspector import Inspector
from flawgate.monitoring.observation import Observation, Tags
from flawgate.monitoring.shadow import comparer, parts, process, runner
from flawgate.monitoring.shadow.comparer import PartComparer
from flawgate.monitoring.shadow.evidence import EvidenceStore
from flawgate.monitoring.shadow.parts import LiveFrame, LivePart, PartQueue
from flawgate.monitoring.shadow.runner import ShadowRunner
from flawgate.registry.shadow_pointer import ShadowPointer
from flawgate.steps.shadow import get_shadow_status, stop_trial
from tests.inference.stand_in import WHITE
from tests.labelling.line import PIT, Line, encoded, surface, voc
from tests.serving.servers import wait_until
from tests.shadow.trials import (
    CLEAN,
    FAINT,
    OBVIOUS,
    find_challengers,
    make_frame,
    register_models,
    start_test_trial,
)


def make_part(*grey_levels, serial=None, seed=0):
    frames = [LiveFrame("id", make_frame(level, seed), None, level != OBVIOUS) for level in grey_levels]
    return LivePart(serial, timestamp_ms=seed, frames=frames)


def load_comparer(registry, directory):
    entry = ShadowPointer(registry.store).read_latest_entry()
    part_comparer = PartComparer(registry, entry, directory / "cache", max_image_bytes=2**30)
    part_comparer.refresh_status()
    return part_comparer


def read_samples(registry):
    return EvidenceStore(registry.store, 1).read_evidence().samples


def test_every_disagreement_and_a_fraction_of_the_agreements_is_sampled(registry, data, tmp_path):
    start_test_trial(registry, data, audit_share=0.02)
    part_comparer = load_comparer(registry, tmp_path)
    part_comparer._rng.seed(1)
    for seed in range(300):
        part_comparer.compare_part(
            make_part(FAINT if seed < 20 else OBVIOUS if seed < 70 else CLEAN, seed=seed)
        )
    cells = [(s.champion_passes, s.challenger_passes, s.probability) for s in read_samples(registry)]
    assert cells.count((True, False, 1.0)) == 20
    assert 10 <= cells.count((False, False, 0.4)) <= 30
    assert 1 <= cells.count((True, True, 0.02)) <= 12
    assert len(set(cells)) == 3


def test_the_frames_of_a_part_are_compared_together(registry, data, tmp_path):
    start_test_trial(registry, data)
    load_comparer(registry, tmp_path).compare_part(make_part(FAINT, OBVIOUS, serial="A"))
    [sample] = read_samples(registry)
    assert (sample.champion_passes, sample.challenger_passes, len(sample.image_ids)) == (False, False, 2)


def test_a_raw_buffer_is_stored_as_an_image_file(registry, data, tmp_path):
    start_test_trial(registry, data)
    frame = LiveFrame("id", bytes([FAINT]) * 64 * 64, RawFormat("Mono8", 64, 64), champion_passes=True)
    [request] = load_comparer(registry, tmp_path).compare_part(LivePart(None, 0, [frame]))
    assert request.content.startswith(b"\x89PNG")
    assert read_samples(registry)[0].image_ids == (compute_checksum(request.content),)


def test_a_part_that_a_model_was_trained_on_is_no_evidence(empty_registry, tmp_path):
    line, trained_on, other_shot = Line.unpack(tmp_path / "line"), encoded(surface(1)), encoded(surface(2))
    line.add({"SN7_a.png": trained_on, "SN7_a.xml": voc(PIT), "SN7_b.png": other_shot}, group_by=r"SN\d")
    register_models(empty_registry, tmp_path, seen_images=[compute_checksum(trained_on)])
    start_test_trial(empty_registry, line.data)
    part_comparer = load_comparer(empty_registry, tmp_path)
    for content in (trained_on, other_shot):
        assert part_comparer.compare_part(LivePart(None, 0, [LiveFrame("id", content, None, True)])) is None
    assert part_comparer.compare_part(make_part(FAINT, serial="SN7")) is None
    assert part_comparer.compare_part(make_part(FAINT, serial="SN8"))


def test_sampling_pauses_until_pending_parts_are_labelled(registry, data, tmp_path, monkeypatch):
    monkeypatch.setattr(comparer, "REFRESH_INTERVAL_SECONDS", 0)
    start_test_trial(registry, data, max_pending=2)
    part_comparer = load_comparer(registry, tmp_path)
    requests = [part_comparer.compare_part(make_part(FAINT, seed=seed)) for seed in range(3)]
    assert list(map(bool, requests)) == [True, True, False]
    assert get_shadow_status(registry).evidence.is_paused
    EvidenceStore(registry.store, 1).write_label(read_samples(registry)[0].image_ids[0], "skipped")
    part_comparer.refresh_status()
    assert part_comparer.compare_part(make_part(FAINT, seed=3))


def add_frames(queue, *serials, size=1):
    for serial in serials:
        queue.add_frame(Observation("1", None, None, bytes(size), Tags(serial)), champion_passes=True)


def test_the_queue_groups_frames_by_serial_and_waits_for_more(monkeypatch):
    queue = PartQueue()
    add_frames(queue, "A", None)
    assert (queue.pop_part().serial, queue.pop_part()) == (None, None)
    monkeypatch.setattr(parts, "PART_TIMEOUT_SECONDS", 0)
    add_frames(queue, "B", *["A"] * 50)
    assert [(part.serial, len(part.frames)) for part in iter(queue.pop_part, None)] == [("A", 32), ("B", 1)]


@pytest.mark.parametrize(("size", "expected_count"), [(1, 64), (10 * 2**20, 3)])
def test_the_queue_is_bounded_and_admits_no_part_after_its_first_frame(size, expected_count, monkeypatch):
    monkeypatch.setattr(parts, "PART_TIMEOUT_SECONDS", 0)
    queue = PartQueue()
    add_frames(queue, *map(str, range(expected_count + 5)), size=size)
    assert len(list(iter(queue.pop_part, None))) == expected_count
    add_frames(queue, str(expected_count))
    assert queue.pop_part() is None


@contextmanager
def run_shadow(registry, monkeypatch):
    monkeypatch.setattr(runner, "POINTER_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(runner, "RETRY_DELAY_SECONDS", 0.01)
    shadow_runner = ShadowRunner(registry, 1, registry.get_champion, None)
    try:
        yield shadow_runner
    finally:
        shadow_runner.stop()


@pytest.fixture
def observe_frame(registry, tmp_path):
    inspector = Inspector.load(registry.fetch_model("1", tmp_path / "cache"), "1", "cpu")

    def observe(shadow_runner, seed, content=None):
        result = inspector.inspect_image(frame := make_frame(FAINT, seed))
        shadow_runner.observe(Observation("1", result, None, content or frame))

    return observe


@pytest.mark.end_to_end
def test_a_failing_or_hanging_challenger_is_restarted(registry, data, observe_frame, monkeypatch):
    start_test_trial(registry, data)
    with run_shadow(registry, monkeypatch) as shadow_runner:
        wait_until(lambda: shadow_runner._intake)
        observe_frame(shadow_runner, 0, content=WHITE)  # The challenger's output is NaN.
        wait_until(lambda: get_shadow_status(registry).evidence.crashes == 1)
        assert get_shadow_status(registry).problem == "The challenger exited with status 1."

        wait_until(lambda: shadow_runner._intake)
        [hanging] = find_challengers()
        shadow_runner._process._socket.settimeout(0.2)
        time.sleep(0.3)  # A wait that is in progress keeps the earlier timeout.
        with suppress(psutil.NoSuchProcess):  # On a busy machine the short timeout may have expired.
            hanging.send_signal(signal.SIGSTOP)
        wait_until(lambda: not hanging.is_running())

        wait_until(lambda: shadow_runner._intake)
        observe_frame(shadow_runner, 1)
        wait_until(lambda: get_shadow_status(registry).evidence.disagreements == 1)
        wait_until(lambda: get_shadow_status(registry).problem is None)
        assert get_shadow_status(registry).evidence.crashes == 1

        stop_trial(registry)
        wait_until(lambda: shadow_runner.get_status().state == "stopped" and not find_challengers())


@pytest.mark.end_to_end
def test_the_challenger_keeps_to_its_share_of_the_cores(registry, data, monkeypatch):
    monkeypatch.setattr(runner, "count_usable_cores", lambda: 1)
    start_test_trial(registry, data, cpu_share=0.01)
    with run_shadow(registry, monkeypatch) as shadow_runner:
        wait_until(lambda: shadow_runner._intake)
        # Loading has used the budget of many seconds.
        add_frames(shadow_runner._intake[1], None)
        time.sleep(1)
        assert shadow_runner._intake[1].pop_part()


@pytest.mark.end_to_end
def test_the_challenger_has_idle_priority_by_default(registry, data, monkeypatch):
    start_test_trial(registry, data, idle_priority=True)
    with run_shadow(registry, monkeypatch) as shadow_runner:
        wait_until(lambda: shadow_runner._process)
        [challenger] = wait_until(find_challengers)
        assert (os.sched_getscheduler(challenger.pid), challenger.nice()) == (os.SCHED_IDLE, 19)


def test_a_service_that_cannot_write_evidence_reports_it_and_loads_nothing(registry, data, monkeypatch):
    start_test_trial(registry, data)
    registry.store.write("shadow/evidence", b"")
    monkeypatch.setattr(process.subprocess, "Popen", None)
    with run_shadow(registry, monkeypatch) as shadow_runner:
        assert "Not a directory" in wait_until(lambda: shadow_runner.get_status().problem)
