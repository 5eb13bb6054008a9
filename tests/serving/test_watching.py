"""The watcher with a real log, on a worker whose model passes every readable image."""

import io
import os
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from PIL import Image

from flawgate.errors import ImageError, SettingsError
from flawgate.imaging.decode import decode
from flawgate.monitoring.log import watched_files
from flawgate.monitoring.log.store import InspectionLog
from flawgate.monitoring.memory import ImageMemory
from flawgate.monitoring.observation import Tags
from flawgate.serving import watching
from flawgate.settings.inspection_log import InspectionLogSettings, WatchSettings
from tests.inference.stand_in import DARK, LIGHT
from tests.monitoring.log.observations import make_observation, run_writer
from tests.serving.servers import wait_until


class Line:
    def __init__(self, directory, url):
        self.directory, self.url, self.inspected = directory, url, []
        self.log = InspectionLog(url)
        directory.mkdir()

    def inspect_frame(self, content, tags, source_file):
        self.inspected.append((source_file, content))
        try:
            disposition = "pass" if decode(content).size else None
        except ImageError:
            disposition = "invalid"
        observation = make_observation(disposition, content=content, **tags._asdict())
        observation.source_file = source_file
        return observation

    @contextmanager
    def run_watcher(self, inspect_frame=None):
        worker = SimpleNamespace(
            settings=SimpleNamespace(watch=WatchSettings()),
            memory=ImageMemory(2**30),
            inspect_frame=inspect_frame or self.inspect_frame,
            inspector=SimpleNamespace(version="1"),
            monitor=SimpleNamespace(observe=lambda observation: None),
        )
        with run_writer(self.url) as log_writer:
            watcher = watching.DirectoryWatcher(worker, log_writer, self.directory)
            try:
                yield watcher
            finally:
                watcher.stop()

    def wait_for_rows(self, row_count):
        wait_until(lambda: self.log.summarize_inspections()["total"] >= row_count)
        return self.log.list_inspections(after=0)

    def wait_for_scan(self):
        """Return once the watcher has processed each file that exists now."""
        name = f"marker-{time.monotonic_ns()}"
        (self.directory / f"{name}.png").write_bytes(LIGHT)
        wait_until(lambda: self.log.list_inspections(serial=name))

    def get_inspected(self):
        return [(name, content) for name, content in self.inspected if not name.startswith("marker")]


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    for name in ("POLL_INTERVAL_SECONDS", "SETTLE_SECONDS", "RETRY_INTERVAL_SECONDS"):
        monkeypatch.setattr(watching, name, 0.02)


@pytest.fixture
def line(tmp_path):
    line = Line(tmp_path / "camera", str(tmp_path / "log.sqlite"))
    with line.log:
        yield line


def encode_image(image_format):
    content = io.BytesIO()
    Image.linear_gradient("L").rotate(90).point(lambda value: value // 2 + 64).save(content, image_format)
    return content.getvalue()


def test_each_file_is_inspected_once_across_workers_and_restarts(tmp_path, database_url):
    line = Line(tmp_path / "camera", database_url)
    names = [*(f"SN{index}.png" for index in range(20)), "day/SN0.PNG", os.fsdecode(b"\xe9.png")]
    (line.directory / "day").mkdir()
    for name in [*names[10:], ".hidden.png", "SN1.png.tmp", "notes.txt"]:
        (line.directory / name).write_bytes(DARK)
    (line.directory / "link.png").symlink_to(line.directory / "notes.txt")
    with line.log:
        for new_names in (names[:5], names[5:10]):
            with line.run_watcher(), line.run_watcher():
                for name in new_names:
                    (line.directory / name).write_bytes(DARK)
                line.wait_for_scan()
                wait_until(lambda: len(line.get_inspected()) >= 12 + names.index(new_names[-1]))  # noqa: B023
        rows = [row for row in line.wait_for_rows(24) if not row["file"].startswith("marker")]
    expected = sorted([*names[:-1], r"\xe9.png"])
    assert sorted(row["file"] for row in rows) == sorted(name for name, _ in line.get_inspected()) == expected
    assert [row["serial"] for row in rows].count("SN0") == 2


@pytest.mark.parametrize("is_preallocated", [False, True])
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "BMP", "TIFF"])
def test_a_file_is_inspected_only_when_it_is_whole(line, image_format, is_preallocated):
    content, path = encode_image(image_format), line.directory / f"part.{image_format}"
    path.write_bytes(content[: len(content) // 2].ljust(len(content) * is_preallocated, b"\0"))
    with line.run_watcher():
        line.wait_for_scan()
        assert line.get_inspected() == []
        path.write_bytes(content)
        assert line.wait_for_rows(2)[1]["disposition"] == "pass"
    assert line.get_inspected() == [(path.name, content)]


def test_a_file_that_stays_incomplete_or_is_too_large_is_an_invalid_row(line, monkeypatch):
    monkeypatch.setattr(watching, "INCOMPLETE_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(watching, "MAX_BODY_BYTES", 1000)
    for name, content in {"empty": b"", "truncated": DARK[:40], "large": DARK * 100}.items():
        (line.directory / f"{name}.png").write_bytes(content)
    with line.run_watcher():
        rows = {row["serial"]: row for row in line.wait_for_rows(3)}
    assert [row["disposition"] for row in rows.values()] == ["invalid"] * 3
    assert rows["large"]["reason"] == "too_large"


def test_new_content_under_a_name_is_a_new_frame_and_a_new_time_is_not(line):
    (path := line.directory / "part.png").write_bytes(DARK)
    with line.run_watcher():
        line.wait_for_rows(1)
        os.utime(path, (1, 1))
        line.wait_for_scan()
        path.write_bytes(LIGHT)
        line.wait_for_rows(3)
    assert line.get_inspected() == [("part.png", DARK), ("part.png", LIGHT)]


def test_the_claim_of_a_failed_worker_expires(line, monkeypatch):
    monkeypatch.setattr(watched_files, "CLAIM_TIMEOUT_MS", 200)
    (line.directory / "part.png").write_bytes(DARK)
    with line.run_watcher(inspect_frame=lambda *arguments: 1 / 0) as watcher:
        assert "part.png: division by zero" in wait_until(lambda: watcher.get_status()["problem"])
    with line.run_watcher():
        assert [row["serial"] for row in line.wait_for_rows(1)] == ["part"]


def test_a_slow_worker_and_its_successor_write_one_row(line, monkeypatch):
    monkeypatch.setattr(watched_files, "CLAIM_TIMEOUT_MS", 0)
    (line.directory / "part.png").write_bytes(DARK)

    def inspect_slowly(*arguments):
        observation = line.inspect_frame(*arguments)
        line.wait_for_rows(1)
        return observation

    with ExitStack() as stack:
        stack.enter_context(line.run_watcher(inspect_slowly))
        wait_until(lambda: line.inspected)
        stack.enter_context(line.run_watcher())
        line.wait_for_rows(1)
    assert (len(line.inspected), len(line.log.list_inspections())) == (2, 1)


def test_a_directory_that_disappears_is_reported_and_not_inspected_again(line, monkeypatch):
    monkeypatch.setattr(watched_files, "_DELETED_FILE_RETENTION_MS", -1000)
    monkeypatch.setattr(watching, "_PRUNE_INTERVAL_SECONDS", 0)
    for name in ("kept.png", "deleted.png"):
        (line.directory / name).write_bytes(DARK)
    with line.run_watcher() as watcher:
        line.wait_for_rows(2)
        moved_directory = line.directory.rename(line.directory.with_name("unmounted"))
        assert "Cannot list" in wait_until(lambda: watcher.get_status()["problem"])
        (moved_directory / "deleted.png").unlink()
        moved_directory.rename(line.directory)
        line.wait_for_scan()
        assert watcher.get_status()["problem"] is None
        assert list(watcher._records.find_logged_versions(["kept.png", "deleted.png"])) == ["kept.png"]
    assert len(line.get_inspected()) == 2


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (None, Tags("cam2_SN12", "L1")),
        (r"SN\d+", Tags("SN12", "L1")),
        (r"SN(\d+)", Tags("12", "L1")),
        (r"^(?P<station>\w+)_(?P<serial>\w+)(?P<lot>x)?", Tags("SN12", "cam2")),
        ("day", Tags(None, "L1")),
    ],
)
def test_tags_come_from_the_name(pattern, expected):
    assert (
        watching.parse_file_tags("day/cam2_SN12.png", WatchSettings(pattern=pattern, station="L1"))
        == expected
    )


@pytest.mark.parametrize(
    ("watch", "log", "message"),
    [
        ({"station": "L1"}, {"url": "log.sqlite"}, "require --watch"),
        ({"directory": "."}, {}, "FLAWGATE_LOG_URL"),
        ({"directory": "missing"}, {"url": "log.sqlite"}, "must be a directory"),
    ],
)
def test_settings_that_cannot_work_are_refused(watch, log, message):
    with pytest.raises(SettingsError, match=message):
        watching.check_watch_settings(WatchSettings(**watch), InspectionLogSettings(**log))
