"""`serve --watch`: inspects the image files that a camera writes to a directory, and never modifies them.

It polls, because a network share sends no file system events.
"""

import hashlib
import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from flawgate.errors import ImageError, ImageTooLargeError, SettingsError, StorageError
from flawgate.imaging.decode import read_frame
from flawgate.monitoring.log.watched_files import FileVersion, WatchedFiles
from flawgate.monitoring.log.writer import RETRY_INTERVAL_SECONDS, STOP_TIMEOUT_SECONDS, LogWriter
from flawgate.monitoring.memory import MAX_BODY_BYTES
from flawgate.monitoring.observation import Observation, Tags
from flawgate.settings.inspection_log import MAX_TAG_LENGTH, InspectionLogSettings, WatchSettings

if TYPE_CHECKING:
    from flawgate.serving.worker import Worker

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.1
SETTLE_SECONDS = 0.2
INCOMPLETE_TIMEOUT_SECONDS = 10.0
"""A file that looks incomplete is inspected as it is, once its content has not changed for this long."""

_IMAGE_NAME = re.compile(r".*\.(jpe?g|jpe|jfif|png|bmp|tiff?|webp)", re.IGNORECASE | re.DOTALL)
_SKIPPED_PREFIXES = (".", "$RECYCLE.BIN", "@eaDir", "#recycle", "System Volume Information", "lost+found")
_UNWRITTEN_TAIL = bytes(64)
# Upper bounds on the fraction of time that is spent listing names, and checking the logged files for changes.
_LISTING_DUTY_CYCLE, _RECHECK_DUTY_CYCLE = 0.1, 0.02
_PRUNE_INTERVAL_SECONDS = 3600
_STALL_SECONDS = 60


def check_watch_settings(watch: WatchSettings, log: InspectionLogSettings) -> None:
    if watch.directory is None:
        if watch.pattern or watch.station:
            raise SettingsError("--watch-pattern and --watch-station require --watch DIR.")
    elif not log.is_active:
        raise SettingsError(
            "--watch records its results in the inspection log, which is disabled. "
            "Run it in a workspace or set FLAWGATE_LOG_URL, and unset FLAWGATE_LOG_ENABLED."
        )
    elif not watch.directory.is_dir():
        raise SettingsError(f"--watch must be a directory, got {watch.directory}.")


def parse_file_tags(path: str, settings: WatchSettings) -> Tags:
    """A name that the pattern does not match has no serial."""
    values: dict[str, str | None] = {"station": settings.station}
    if settings.pattern is None:
        values["serial"] = PurePath(path).stem
    elif match := re.search(settings.pattern, PurePath(path).name):
        groups = match.groupdict() or {"serial": match[min(1, match.re.groups)]}
        values |= {name: value for name, value in groups.items() if value}
    return Tags(**{name: value and value[:MAX_TAG_LENGTH] for name, value in values.items()})


@dataclass(slots=True)
class _PendingFile:
    version: FileVersion
    due_time: float
    sha256: str = ""
    content_time: float = 0.0
    """When a read first gave `sha256`. Times are monotonic, because a share has its own clock."""
    error: str | None = None


class DirectoryWatcher:
    """Every worker runs one, and they share the files through the database. It pauses while that is down."""

    def __init__(self, worker: "Worker", log_writer: LogWriter, directory: Path) -> None:
        self._worker, self._log_writer, self._directory = worker, log_writer, directory
        self._settings = worker.settings.watch
        self._records = WatchedFiles(log_writer.log.database, directory, self._settings.station)
        self._logged: dict[str, FileVersion] = {}
        self._pending: dict[str, _PendingFile] = {}
        self._recheck_due = self._prune_due = 0.0
        self._problem: str | None = None
        self._progress_time = time.monotonic()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._poll_directory, name="watcher", daemon=True)
        self._thread.start()

    def get_status(self) -> dict[str, Any]:
        """Return the `watch` field of `/status`."""
        problem = self._problem
        if problem is None and time.monotonic() - self._progress_time > _STALL_SECONDS:
            problem = (
                f"The watcher has been blocked for over {_STALL_SECONDS} s by its directory or database."
            )
        return {
            "directory": _make_printable(str(self._directory)),
            "waiting_files": len(self._pending),
            "problem": problem,
        }

    def stop(self) -> None:
        self._stop_event.set()
        self._thread.join(STOP_TIMEOUT_SECONDS)

    def _poll_directory(self) -> None:
        delay_seconds = 0.0
        while not self._stop_event.wait(delay_seconds):
            try:
                listing_seconds, errors = self._scan_directory()
                errors += self._process_due_files()
                delay_seconds = max(POLL_INTERVAL_SECONDS, min(10, listing_seconds / _LISTING_DUTY_CYCLE))
                self._set_problem(errors[0] if errors else None)
            except Exception as error:
                self._set_problem(str(error), has_traceback=not isinstance(error, StorageError))
                delay_seconds = RETRY_INTERVAL_SECONDS

    def _set_problem(self, problem: str | None, has_traceback: bool = False) -> None:
        problem = problem and _make_printable(f"Files in the watched directory are not inspected. {problem}")
        if problem and not self._problem:
            logger.warning("%s", problem, exc_info=has_traceback)
        self._problem, self._progress_time = problem, time.monotonic()

    def _scan_directory(self) -> tuple[float, list[str]]:
        """Update `_logged` and `_pending`. Return the duration of the listing, and its errors."""
        start_time = time.monotonic()
        errors: list[str] = []
        entries = dict(_list_image_files(str(self._directory), "", errors))
        listed_time = time.monotonic()
        # Some cameras overwrite a fixed set of names.
        is_recheck = listed_time >= self._recheck_due
        changed = {}
        for path in entries.keys() if is_recheck else entries.keys() - self._logged.keys():
            try:
                version = _get_version(entries[path].stat())
            except FileNotFoundError:
                continue
            if version != self._logged.get(path):
                changed[path] = version
        if is_recheck:
            self._recheck_due = listed_time + (time.monotonic() - listed_time) / _RECHECK_DUTY_CYCLE
            self._logged = {path: self._logged[path] for path in self._logged.keys() & entries.keys()}
        pending = {path: file for path, file in self._pending.items() if file.version == changed.get(path)}
        logged_versions = self._records.find_logged_versions(changed.keys() - pending.keys())
        for path in changed.keys() - pending.keys():
            if logged_versions.get(path) == changed[path]:
                self._logged[path] = changed[path]
            else:
                self._logged.pop(path, None)
                pending[path] = _PendingFile(changed[path], time.monotonic() + SETTLE_SECONDS)
        self._pending = pending
        # An unmounted share looks empty.
        if entries and not errors and listed_time >= self._prune_due:
            self._records.prune_deleted_files(entries)
            self._prune_due = listed_time + _PRUNE_INTERVAL_SECONDS
        return listed_time - start_time, errors

    def _process_due_files(self) -> list[str]:
        """Process the settled files, oldest first. Return the errors of those that cannot be read."""
        for path, file in sorted(
            self._pending.items(), key=lambda item: (item[1].version.modified_ns, item[0])
        ):
            if self._stop_event.is_set() or time.monotonic() < file.due_time:
                continue
            try:
                file.error = None
                if self._process_file(path, file):
                    self._logged[path] = self._pending.pop(path).version
            except FileNotFoundError:
                pass
            except StorageError:
                raise
            except Exception as error:  # One file must not block the later ones.
                file.error = f"{path}: {error}"
            self._progress_time = time.monotonic()
            file.due_time = self._progress_time + (RETRY_INTERVAL_SECONDS if file.error else SETTLE_SECONDS)
        return [file.error for file in self._pending.values() if file.error]

    def _process_file(self, path: str, file: _PendingFile) -> bool:
        """Return whether the file has a row now."""
        is_oversized = file.version.size > MAX_BODY_BYTES
        with (self._directory / path).open("rb") as stream:
            content = b"" if is_oversized else stream.read(file.version.size)
            if _get_version(os.fstat(stream.fileno())) != file.version:
                return False
        sha256 = hashlib.sha256(repr(file.version).encode() if is_oversized else content).hexdigest()
        if sha256 != file.sha256:
            file.sha256, file.content_time = sha256, time.monotonic()
            if not self._is_complete(content):
                return False
            file.content_time -= INCOMPLETE_TIMEOUT_SECONDS
        elif time.monotonic() - file.content_time < INCOMPLETE_TIMEOUT_SECONDS:
            return False
        if (claim := self._records.claim_file(path, file.version, sha256)) != "claimed":
            return claim == "logged"
        name = _make_printable(path)
        tags = parse_file_tags(name, self._settings)
        if is_oversized:
            error = ImageTooLargeError(f"the file is over the limit of {MAX_BODY_BYTES // 2**20} MiB")
            observation = Observation(
                self._worker.inspector.version, None, error, b"", tags, source_file=name
            )
            self._worker.monitor.observe(observation)
        else:
            observation = self._worker.inspect_frame(content, tags, name)
        if self._records.commit_inspection(path, sha256, observation):
            self._log_writer.buffer.add_preview(observation)
        return True

    def _is_complete(self, content: bytes) -> bool:
        # An SMB client sets a file's size first, and a BMP or a TIFF decodes with zeros for its missing rows.
        if content.endswith(_UNWRITTEN_TAIL):
            return False
        try:
            with self._worker.memory.reserve_for_image(content):
                read_frame(content)
        except ImageError as error:
            return isinstance(error, ImageTooLargeError)
        return True


def _list_image_files(
    directory: str, prefix: str, errors: list[str]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each image's relative path, recursively. Links are not followed."""
    try:
        with os.scandir(directory) as iterator:
            entries = [entry for entry in iterator if not entry.name.startswith(_SKIPPED_PREFIXES)]
    except OSError as error:
        if not (prefix and isinstance(error, FileNotFoundError)):
            errors.append(f"Cannot list {directory}: {error.strerror}.")
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _list_image_files(entry.path, f"{prefix}{entry.name}/", errors)
        elif _IMAGE_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
            yield prefix + entry.name, entry


def _get_version(status: os.stat_result) -> FileVersion:
    return FileVersion(status.st_size, status.st_mtime_ns)


def _make_printable(text: str) -> str:
    """Escape the bytes of a file name that are not UTF-8."""
    return os.fsencode(text).decode(errors="backslashreplace")
