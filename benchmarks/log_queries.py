"""Times the inspection log's queries on generated rows. A SQLite file is filled once, and then reused.

The rows span 80 days at an even rate, on 4 stations, with 5% rejects in 6 classes and random serials.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack

from sqlalchemy import Connection, text

from flawgate.monitoring.log.batch import DAY_MS, build_row
from flawgate.monitoring.log.schema import encode_names
from flawgate.monitoring.log.store import InspectionLog
from flawgate.monitoring.observation import format_timestamp
from tests.monitoring.log.observations import make_observation
from tests.postgresql_server import run_postgresql

SHIFT_MS = DAY_MS // 3
_SERIAL_MULTIPLIER, _SERIAL_MODULUS = 2_654_435_761, 2**32

_INSERT_ROWS = f"""
WITH RECURSIVE numbers(n) AS (
  SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < :row_count
)
INSERT INTO inspections
SELECT n, '0000000000000000' || (1000000000000000 + n), :start_ms + n * :span_ms / :row_count,
  'SN' || (n * {_SERIAL_MULTIPLIER} % {_SERIAL_MODULUS}), 'L' || (n / 7 % 4), 'lot-' || (n / 5000),
  '' || (1 + n * 10 / :row_count), CASE WHEN n % 20 = 0 THEN 'fail' ELSE 'pass' END,
  CASE WHEN n % 20 = 0 THEN :reasons ELSE '' END,
  CASE WHEN n % 20 = 0 THEN replace(:classes, '0', '' || (n / 20 % 6)) ELSE '' END, 2.5, NULL,
  CASE WHEN n % 20 = 0 THEN :failed ELSE :passed END
FROM numbers
"""
_INSERT_COUNTS = """
INSERT INTO minute_counts
SELECT timestamp_ms / 60000 * 60000, station, model, disposition, reasons, classes, count(*)
FROM inspections GROUP BY 1, 2, 3, 4, 5, 6
"""
_SELECT_INDEXES = {
    "sqlite": "SELECT name, sql FROM sqlite_schema WHERE type = 'index' AND name LIKE 'inspections%'",
    "postgresql": "SELECT indexname, indexdef FROM pg_indexes WHERE indexname ~ '^inspections_(by|flagged)'",
}


def fill_database(connection: Connection, row_count: int, span_ms: int) -> None:
    """Generate the rows in SQL, and rebuild the migration's indexes afterwards, which is faster."""
    indexes = connection.execute(text(_SELECT_INDEXES[connection.dialect.name])).all()
    for name, _ in indexes:
        connection.execute(text(f"DROP INDEX {name}"))
    values = {
        **{"row_count": row_count, "span_ms": span_ms, "start_ms": int(time.time() * 1000) - span_ms},
        **{"reasons": encode_names(["detection"]), "classes": encode_names(["class-0"])},
        "failed": build_row(make_observation("fail", ["class-0"] * 2))[-1],
        "passed": build_row(make_observation())[-1],
    }
    connection.execute(text(_INSERT_ROWS), values)
    connection.execute(text(_INSERT_COUNTS))
    for _, definition in indexes:
        connection.execute(text(definition))
    if connection.dialect.name == "postgresql":
        connection.execute(text("ANALYZE"))  # As autovacuum would have.


def print_timing(name: str, query: Callable[[], object]) -> None:
    durations_ms = []
    for _ in range(15):
        start = time.perf_counter()
        assert query()
        durations_ms.append(1000 * (time.perf_counter() - start))
    print(f"{name:48} median {statistics.median(durations_ms):6.1f} ms, max {max(durations_ms):6.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", help="a SQLite file, or `postgresql` for a temporary server")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--days", type=float, default=80)
    options, rng = parser.parse_args(), random.Random(0)
    span_ms = int(options.days * DAY_MS)
    with ExitStack() as stack:
        url = options.database
        if url == "postgresql":
            url = stack.enter_context(run_postgresql()).create_database()
        log = stack.enter_context(InspectionLog(url))
        if not log.list_inspections(limit=1):
            with log.database.begin_write() as connection:
                fill_database(connection, options.rows, span_ms)
        with log.database.connect() as connection:
            end_ms = connection.execute(text("SELECT max(timestamp_ms) FROM inspections")).scalar_one()
            size = log.database.sqlite_path.stat().st_size if log.database.sqlite_path else None
            size = size or connection.scalar(text("SELECT pg_database_size(current_database())"))
        print(f"{log.summarize_inspections()['total']:,} rows in {size / 1e9:.1f} GB")

        def draw_serial() -> str:
            return f"SN{rng.randint(1, options.rows) * _SERIAL_MULTIPLIER % _SERIAL_MODULUS}"

        def summarize_shift(**arguments) -> int:
            until_ms = end_ms - rng.randrange(max(1, span_ms - SHIFT_MS))
            since, until = map(format_timestamp, (until_ms - SHIFT_MS, until_ms))
            return log.summarize_inspections(since=since, until=until, **arguments)["total"]

        print_timing("Search by serial", lambda: log.list_inspections(serial=draw_serial()))
        print_timing("A shift's summary", summarize_shift)
        print_timing(
            "The same for one station, in buckets", lambda: summarize_shift(station="L1", bucket_minutes=10)
        )
        print_timing("The latest row of a station", lambda: log.list_inspections(station="L1", limit=1))
        print_timing("100 rejects of a class", lambda: log.list_inspections(class_name="class-3"))
        print_timing("100 rows of the oldest model", lambda: log.list_inspections(model=1))
        print_timing("A disposition that no row has", lambda: not log.list_inspections(disposition="invalid"))


if __name__ == "__main__":
    main()
