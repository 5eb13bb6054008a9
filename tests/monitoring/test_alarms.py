import os
import time

import pytest

from flawgate.errors import ImageError
from flawgate.monitoring import alarms
from flawgate.monitoring.alarms import INVALID_RUN_LENGTH, Alarm, AlarmBoard
from flawgate.monitoring.observation import Observation, Tags
from tests.serving.servers import wait_until

NOW_MS = time.time_ns() // 1_000_000


@pytest.fixture
def boards(tmp_path, monkeypatch):
    """The boards of two workers, each with the id of a live process."""
    first = AlarmBoard(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", os.getppid)
        return first, AlarmBoard(tmp_path)


def observe(board, offset_ms, error=None, station="L1"):
    board.observe(Observation("1", None, error, b"", Tags(station=station), timestamp_ms=NOW_MS + offset_ms))
    board.update_alarms([])


def observe_invalid_run(boards, offset_ms=0, station="L1"):
    for index in range(INVALID_RUN_LENGTH):
        observe(boards[index % 2], offset_ms + index, ImageError("too dark"), station)


def test_a_run_is_counted_and_ended_over_all_workers(boards):
    observe_invalid_run(boards)
    expected = Alarm("invalid_frames", "The last 5 frames of station L1 were not inspected: too dark.", "L1")
    assert [board.update_alarms([]) for board in boards] == [[expected]] * 2
    observe(boards[1], 100)
    assert [board.update_alarms([]) for board in boards] == [[], []]


def test_the_run_of_a_silent_station_expires(boards):
    observe_invalid_run(boards, offset_ms=-2000 * alarms.EXPIRY_SECONDS)
    assert boards[0].update_alarms([]) == []


def test_one_workers_alarm_is_reported_by_the_other(boards):
    alarm = Alarm("drift", "Drift in brightness.", "brightness")
    boards[0].update_alarms([alarm])
    assert boards[1].update_alarms([]) == [alarm]


@pytest.mark.parametrize("station", ["L1", None])
def test_each_run_is_announced_once(boards, monkeypatch, station):
    events = []
    monkeypatch.setattr(alarms, "send_event", lambda event, lines, station: events.append((event, station)))

    def announce():
        for board in boards * 2:
            board.announce_invalid_runs(board.update_alarms([]))

    for offset_ms in (0, 200):
        observe_invalid_run(boards, offset_ms, station)
        announce()
        observe(boards[0], offset_ms + 100, station=station)
        announce()
    wait_until(lambda: len(events) >= 2, 5)
    assert events == [("invalid_frames", station)] * 2
