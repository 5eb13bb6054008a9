"""The record of the files in a watched directory, which gives each one row over all workers and restarts."""

import json
import os
from collections.abc import Container, Iterable
from itertools import batched
from pathlib import Path
from typing import Literal, NamedTuple

from sqlalchemy import delete, select, update

from flawgate.monitoring.log.batch import DAY_MS, Batch, build_image, build_row, write_batch
from flawgate.monitoring.log.database import Database, build_insert
from flawgate.monitoring.log.schema import watched_files
from flawgate.monitoring.observation import Observation, get_time_ms

CLAIM_TIMEOUT_MS = 10_000
"""After this, another worker takes over a file whose worker may have been killed."""

_DELETED_FILE_RETENTION_MS = 30 * DAY_MS
_CHUNK_SIZE = 500


class FileVersion(NamedTuple):
    size: int
    modified_ns: int


class WatchedFiles:
    """A path is relative to the watched directory. Each method raises StorageError."""

    def __init__(self, database: Database, directory: Path, station: str | None) -> None:
        # Two machines can share the database and have a directory with the same path.
        self._database, self._watch_id = database, json.dumps([str(directory), station])
        self._is_own = watched_files.c.watch_id == self._watch_id

    def find_logged_versions(self, paths: Iterable[str]) -> dict[str, FileVersion]:
        versions = {}
        statement = select(watched_files).where(self._is_own, watched_files.c.inspection_id.is_not(None))
        for chunk in batched(map(os.fsencode, paths), _CHUNK_SIZE):
            with self._database.connect() as connection:
                for row in connection.execute(statement.where(watched_files.c.path.in_(chunk))):
                    versions[os.fsdecode(row.path)] = FileVersion(row.size, row.modified_ns)
        return versions

    def claim_file(
        self, path: str, version: FileVersion, sha256: str
    ) -> Literal["claimed", "logged", "busy"]:
        """Reserve this content for the caller. New content under a known path is a new frame."""
        now_ms, is_file = get_time_ms(), watched_files.c.path == os.fsencode(path)
        with self._database.begin_write() as connection:
            row = connection.execute(select(watched_files).where(self._is_own, is_file)).first()
            if row and row.sha256 == sha256 and row.inspection_id:
                # A copy over SMB sets the modification time after it has written the content.
                connection.execute(
                    update(watched_files).where(self._is_own, is_file).values(version._asdict())
                )
                return "logged"
            if row and row.sha256 == sha256 and abs(now_ms - row.claimed_ms) < CLAIM_TIMEOUT_MS:
                return "busy"
            values = {**version._asdict(), "sha256": sha256, "claimed_ms": now_ms, "inspection_id": None}
            insert = build_insert(connection, watched_files)
            connection.execute(
                insert.values(
                    watch_id=self._watch_id, path=os.fsencode(path), **values
                ).on_conflict_do_update(index_elements=["watch_id", "path"], set_=values)
            )
            return "claimed"

    def commit_inspection(self, path: str, sha256: str, observation: Observation) -> bool:
        """Write the row and mark the file, atomically. Return False if this content already has a row."""
        record = (self._is_own, watched_files.c.path == os.fsencode(path), watched_files.c.sha256 == sha256)
        image = build_image(observation)
        with self._database.begin_write() as connection:
            if connection.scalar(select(watched_files.c.inspection_id).where(*record)):
                return False
            connection.execute(
                update(watched_files).where(*record).values(inspection_id=observation.inspection_id)
            )
            write_batch(connection, Batch([build_row(observation)], [image] if image else []))
            return True

    def prune_deleted_files(self, existing_paths: Container[str]) -> None:
        """Delete the old records of files that no longer exist."""
        is_old = watched_files.c.claimed_ms < get_time_ms() - _DELETED_FILE_RETENTION_MS
        with self._database.connect() as connection:
            old_paths = connection.scalars(select(watched_files.c.path).where(self._is_own, is_old)).all()
        for chunk in batched(
            (path for path in old_paths if os.fsdecode(path) not in existing_paths), _CHUNK_SIZE
        ):
            with self._database.begin_write() as connection:
                connection.execute(
                    delete(watched_files).where(self._is_own, is_old, watched_files.c.path.in_(chunk))
                )
