"""The writer: its buffer, its limits, and what it does when the database fails."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import cv2
import numpy as np
import pytest
from sqlalchemy import func, select

from flawgate.errors import SettingsError, StorageError, UnsupportedFormatError
from flawgate.imaging.decode import decode
from flawgate.imaging.raw import RawFormat
from flawgate.monitoring.log import batch, buffer, schema, writer
from flawgate.monitoring.log.images import StoredImage, read_image
from flawgate.monitoring.log.store import InspectionLog
from flawgate.settings.inspection_log import InspectionLogSettings
from tests.monitoring.log.observations import get_ids, make_observation, run_writer, write_observations
from tests.serving.servers import wait_until


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(writer, "RETRY_INTERVAL_SECONDS", 0.01)


def count_rows(log, table):
    with log.database.connect() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_writers_that_start_together_log_each_row_once(database_url, log):
    observations = [make_observation(offset_ms=index) for index in range(6000)]
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        writers = [stack.enter_context(run_writer(database_url)) for _ in range(3)]
        list(pool.map(lambda index: writers[index % 3].observe(observations[index]), range(6000)))
    rows = list(log.iterate_inspections())
    assert get_ids(rows) == get_ids(observations)
    assert sorted(row["cursor"] for row in rows) == list(range(1, 6001))
    assert log.summarize_inspections()["total"] == 6000


def test_a_blocked_database_drops_images_before_rows_and_counts_both(database_url, log, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_ROW_BYTES", 20_000)
    monkeypatch.setattr(buffer, "MAX_IMAGE_BYTES", 3000)
    observations = [make_observation("fail", content=bytes(1000)) for _ in range(100)]
    held = make_observation("review", content=bytes(1000))
    with run_writer(database_url) as log_writer, log.database.begin_write():
        for observation in [*observations[:5], held, *observations[5:]]:
            log_writer.observe(observation)
        status = log_writer.get_status()
    rows, summary = log.list_inspections(after=0), log.summarize_inspections(since="2h")
    assert 20 < len(rows) == status["buffered_rows"] == summary["total"] < 30
    assert status["lost_rows"] == summary["lost"] == 101 - len(rows)
    assert get_ids(row for row in rows if row["has_image"]) == get_ids([*observations[:2], held])
    assert status["lost_images"] == len(rows) - 3
    assert log.summarize_inspections(since="5m")["lost"] == 0


@pytest.mark.end_to_end
def test_rows_wait_for_a_stopped_server(postgresql_server, caplog):
    url, observations = postgresql_server.create_database(), [make_observation("fail") for _ in range(3)]
    with run_writer(url) as log_writer:
        log_writer.observe(observations[0])
        wait_until(lambda: log_writer.buffer.row_count == 0)
        postgresql_server.stop()
        try:
            writer.prepare_log(InspectionLogSettings(url=url))
            log_writer.observe(observations[1])
            problem = wait_until(lambda: log_writer.get_status()["problem"])
            log_writer.observe(observations[2])
        finally:
            postgresql_server.start()
        wait_until(lambda: log_writer.get_status()["problem"] is None)
        assert get_ids(log_writer.log.iterate_inspections()) == get_ids(observations)
    assert "on 127.0.0.1) is unavailable" in problem
    assert "Inspections are buffered until it is available" in caplog.text
    assert postgresql_server.password not in problem + caplog.text


def test_rows_wait_while_sqlite_is_full(tmp_path):
    url = str(tmp_path / "log.sqlite")
    with run_writer(url) as log_writer, InspectionLog(url) as log:
        database, page_counts = log_writer.log.database, [1]
        begin_write = database.begin_write

        @contextmanager
        def begin_limited_write():
            with begin_write() as connection:
                connection.exec_driver_sql(f"PRAGMA max_page_count = {page_counts[-1]}")
                yield connection

        database.begin_write = begin_limited_write
        log_writer.observe(make_observation("fail", content=bytes(100_000)))
        assert "database or disk is full" in wait_until(lambda: log_writer.get_status()["problem"])
        page_counts.append(10**6)
        wait_until(lambda: log_writer.buffer.row_count == 0)
        assert [row["has_image"] for row in log.list_inspections()] == [True]


def test_a_commit_whose_acknowledgement_is_lost_is_not_repeated(database_url, log):
    with run_writer(database_url) as log_writer:
        begin_write, errors = log_writer.log.database.begin_write, [StorageError("connection reset")]

        @contextmanager
        def begin_failing_write():
            with begin_write() as connection:
                yield connection
            if errors and log.list_inspections():
                raise errors.pop()

        log_writer.log.database.begin_write = begin_failing_write
        log_writer.observe(make_observation())
    assert not errors
    assert log.summarize_inspections().items() >= {"total": 1, "lost": 0}.items()


def test_a_batch_that_the_database_refuses_is_counted_and_blocks_no_other(database_url, log):
    write_observations(database_url, [duplicate := make_observation()])
    with run_writer(database_url) as log_writer:
        log_writer.observe(duplicate)
        wait_until(lambda: log_writer.get_status()["lost_rows"])
        log_writer.observe(make_observation())
    assert log.summarize_inspections().items() >= {"total": 2, "lost": 1}.items()


def test_each_kind_of_image_evicts_only_its_own_oldest(database_url, log):
    held = make_observation("review", content=bytes(1000))
    failed = [make_observation("fail", content=bytes([index]) * 1000) for index in range(20)]
    with run_writer(database_url, max_image_mb=0.01) as log_writer:
        for observation in [held, *failed, make_observation("invalid", content=bytes(1001))]:
            log_writer.observe(observation)
    assert get_ids(row for row in log.iterate_inspections() if row["has_image"]) == get_ids(
        [held, *failed[-5:]]
    )
    assert log.get_image(failed[-1].inspection_id) == failed[-1].content
    assert log_writer.get_status()["lost_images"] == 1
    write_observations(database_url, [make_observation("fail"), make_observation()], max_image_mb=0)
    assert (count_rows(log, schema.images), count_rows(log, schema.inspections)) == (0, 24)


def test_the_latest_passed_frame_of_each_station_has_a_preview(database_url, log):
    observations = [make_observation(station=station) for station in ("L1", "L2", "L1")]
    write_observations(database_url, observations)
    with log.database.connect() as connection:
        for observation in observations[1:]:
            assert decode(read_image(connection, observation.inspection_id).content).shape == (48, 64, 3)
            assert log.get_image(observation.inspection_id) is None


def test_a_raw_buffer_is_read_as_a_png_and_shown_in_8_bits(database_url, log):
    values = np.tile(np.array([1000, 3000], "<u2").repeat(32), (32, 1))
    observation = make_observation("fail", content=values.tobytes())
    observation.raw_format = RawFormat("Mono12", 64, 32)
    write_observations(database_url, [observation])
    content = log.get_image(observation.inspection_id)
    assert np.array_equal(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED), values)
    for image in (batch.build_image(observation), StoredImage("", "fail", content)):
        pixels = decode(image.render_jpeg(32))
        assert (pixels.shape, pixels[0, 0, 0], pixels[0, -1, 0]) == ((16, 32, 3), 0, 255)


def test_expired_rows_are_deleted_under_the_stored_retention(database_url, log, monkeypatch):
    monkeypatch.setattr(batch, "_MAX_EXPIRED_ROWS", 2)
    ages_in_days = (300, 200, 150, 100, 95, 80)
    observations = [make_observation("review", offset_ms=-days * batch.DAY_MS) for days in ages_in_days]
    write_observations(database_url, observations, retention_days=365)
    write_observations(database_url, [])
    assert count_rows(log, schema.inspections) == 6
    with run_writer(database_url, retention_days=90):
        wait_until(lambda: count_rows(log, schema.inspections) == 1)
    assert get_ids(log.list_inspections()) == get_ids(observations[-1:])
    tables = (schema.images, schema.reviews, schema.minute_counts)
    assert [count_rows(log, table) for table in tables] == [1, 1, 1]


def test_a_newer_schema_is_refused(tmp_path):
    write_observations(url := str(tmp_path / "log.sqlite"), [])
    with closing(sqlite3.connect(url)) as connection, connection:
        assert connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
        assert connection.execute(f"SELECT * FROM {schema.VERSION_TABLE}").fetchall() == [
            (f"{schema.SCHEMA_VERSION}",)
        ]
        connection.execute(f"UPDATE {schema.VERSION_TABLE} SET version_num = '99'")
    with pytest.raises(UnsupportedFormatError, match=r"schema version 99.*Upgrade flawgate"):
        writer.prepare_log(InspectionLogSettings(url=url))


@pytest.mark.parametrize(
    "url",
    [
        "mysql://user:s3cret@127.0.0.1/log",
        "postgresql://user:a@s3cret@127.0.0.1/log",
        "postgresql://user:s3cret/log",
        "postgresql:/user:s3cret@127.0.0.1/log",
        "host=127.0.0.1 password=s3cret",
        "sqlite:///:memory:",
    ],
)
def test_an_invalid_url_is_refused_without_being_quoted(url):
    with pytest.raises(SettingsError, match="Invalid URL") as caught:
        InspectionLog(url)
    assert ("s3cret" in str(caught.value), caught.value.__cause__) == (False, None)
