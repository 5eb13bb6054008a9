"""An inspection log of each released schema version must open whole."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from flawgate.imaging.decode import decode
from flawgate.monitoring.log.store import InspectionLog
from flawgate.monitoring.log.watched_files import WatchedFiles
from tests.monitoring.log.observations import make_observation, write_observations


@pytest.fixture
def path(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("inspection-log-1.zip"), tmp_path)
    return tmp_path / "inspections.sqlite"


def test_a_version_1_log_keeps_its_rows_images_and_reviews(path):
    expected = json.loads(path.with_name("expected.json").read_text())
    with InspectionLog(str(path)) as log:
        assert log.summarize_inspections().items() >= expected["summary"].items()
        rows = list(log.iterate_inspections())
        assert all(row.items() >= old.items() for row, old in zip(rows, expected["rows"], strict=True))
        assert [decode(log.get_image(row["inspection_id"])).shape[0] for row in rows] == [
            64,
            64,
            64,
            64,
            4,
            64,
        ]
        assert [item.get("serial") for item in log.get_review_queue()["items"]] == ["SN4", None]
        watched_files = WatchedFiles(log.database, Path("/mnt/camera"), station=None)
        assert list(watched_files.find_logged_versions(["SN6.png"])) == ["SN6.png"]
        write_observations(str(path), [make_observation()])
        assert [row["cursor"] for row in log.list_inspections(after=0)] == list(range(1, 8))


def test_a_migrated_log_has_the_schema_of_a_new_one(path):
    schemas = []
    for each in (path, path.with_name("new.sqlite")):
        write_observations(str(each), [])
        with closing(sqlite3.connect(each)) as connection:
            schemas.append(connection.execute("SELECT name, sql FROM sqlite_schema ORDER BY name").fetchall())
    assert schemas[0] == schemas[1]
