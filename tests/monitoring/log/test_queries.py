"""Queries on both databases, compared with the same selection in plain Python."""

import codecs
import csv
import io
import json
import random
import time
from collections import Counter
from datetime import UTC, datetime

import pytest
from sqlalchemy import event

from flawgate.errors import SettingsError
from flawgate.monitoring.log import store
from flawgate.monitoring.log.export import escape_formula
from flawgate.monitoring.log.filters import parse_time
from flawgate.monitoring.log.rows import InspectionNotFoundError
from flawgate.monitoring.log.schema import DISPOSITIONS
from flawgate.monitoring.log.store import InspectionLog
from flawgate.monitoring.observation import format_timestamp
from tests.monitoring.log.observations import HOUR_AGO_MS, get_ids, make_observation, write_observations

# Each would match another through LIKE, a case-insensitive comparison or a substring search.
LABELS = ["pit", "Pit", "p_t", "%", 'a"pit', "pit\nx", "划痕"]
CHOICES = {
    "serial": ["SN1", "sn1", "SN%", "'; DROP TABLE inspections; --", ":name ?"],
    "station": ["L1", "<b>L2</b>"],
    "lot": ["007", "7"],
}


def get_labels(observation):
    return {box.label for box in observation.result.proposals} if observation.result else set()


def is_match(observation, filters):
    values = {**observation.tags._asdict(), "model": observation.model}
    timestamp = format_timestamp(observation.timestamp_ms)
    return (
        all(filters[name] == value for name, value in values.items() if name in filters)
        and observation.disposition in filters.get("disposition", DISPOSITIONS)
        and ("class_name" not in filters or filters["class_name"] in get_labels(observation))
        and filters.get("since", "0") <= timestamp < filters.get("until", "9")
    )


def draw_offset_ms(rng):
    """Many rows share a time, and many times are at the boundary of a minute."""
    return rng.randrange(6) * 60_000 + rng.choice([0, 1, 30_000, 59_999])


def draw_filters(rng):
    since, until = sorted(format_timestamp(HOUR_AGO_MS + draw_offset_ms(rng)) for _ in range(2))
    values = {name: rng.choice(choices) for name, choices in CHOICES.items()}
    values |= {"model": rng.choice("123"), "class_name": rng.choice(LABELS)}
    values["disposition"] = rng.sample(DISPOSITIONS, rng.randint(1, 2))
    times = {name: value for name, value in (("since", since), ("until", until)) if rng.random() < 0.6}
    return {name: value for name, value in values.items() if rng.random() < 0.25} | times


def test_lists_pages_and_summaries_equal_a_selection_in_python(database_url, log, monkeypatch):
    monkeypatch.setattr(store, "MAX_PAGE_ROWS", 50)
    monkeypatch.setattr("flawgate.monitoring.log.rows._WINDOW_MS", 120_000)
    rng = random.Random(0)
    observations = [
        make_observation(
            rng.choice(DISPOSITIONS),
            rng.choices(LABELS, k=rng.randrange(3)),
            offset_ms=draw_offset_ms(rng),
            model=rng.choice("12"),
            **{name: rng.choice([None, *choices]) for name, choices in CHOICES.items()},
        )
        for _ in range(300)
    ]
    write_observations(database_url, observations[:150])
    write_observations(database_url, observations[150:])
    for filters in [{}, *(draw_filters(rng) for _ in range(50))]:
        committed = [observation for observation in observations if is_match(observation, filters)]
        expected = sorted(committed, key=lambda observation: observation.timestamp_ms)
        assert get_ids(log.iterate_inspections(**filters)) == get_ids(expected), filters
        assert get_ids(log.iterate_inspections(newest_first=True, **filters)) == get_ids(expected[::-1])
        if first_page := log.list_inspections(limit=5, after=0, **filters):
            next_page = log.list_inspections(limit=5, after=first_page[-1]["cursor"], **filters)
            assert get_ids(first_page + next_page) == get_ids(committed[:10])
            older = log.list_inspections(limit=5, before=expected[-1].inspection_id, **filters)
            assert get_ids(older) == get_ids(expected[::-1][1:6])
        summary = log.summarize_inspections(bucket_minutes=2, **filters)
        assert summary["total"] == len(expected), filters
        assert Counter({name: summary[name] for name in DISPOSITIONS}) == Counter(
            o.disposition for o in expected
        )
        assert summary["classes"] == Counter(label for o in expected for label in get_labels(o))
        assert summary["stations"] == Counter(o.tags.station for o in expected if o.tags.station)
        buckets = Counter(format_timestamp(o.timestamp_ms // 120_000 * 120_000) for o in expected)
        assert [(bucket["start"], bucket["total"]) for bucket in summary["buckets"]] == list(buckets.items())


def test_a_row_is_the_reply_with_its_tags(database_url, log):
    failed, invalid = make_observation("fail", ["pit"], serial="SN1", lot="7"), make_observation("invalid")
    write_observations(database_url, [failed, invalid])
    row = log.get_inspection(failed.inspection_id)
    assert row == {
        **failed.result.to_dict(),
        **{"inspection_id": failed.inspection_id, "timestamp": format_timestamp(HOUR_AGO_MS), "cursor": 1},
        **{"serial": "SN1", "station": None, "lot": "7", "latency_ms": 2.5, "file": None},
        **{"has_image": True, "review": None},
    }
    assert row["detections"][0]["width_mm"] == 8
    invalid_row = log.get_inspection(invalid.inspection_id)
    assert invalid_row.keys() == row.keys() | {"error", "reason"}
    expected = {"verdict": "fail", "disposition": "invalid", "reasons": ["too_dark"]}
    assert invalid_row.items() >= expected.items()
    with pytest.raises(InspectionNotFoundError, match="'other'"):
        log.get_inspection("other")


@pytest.mark.parametrize(
    ("filters", "index"),
    [
        ({"serial": "1", "station": "1", "lot": "1", "since": "1h", "disposition": "fail"}, "by_serial"),
        ({"station": "1", "lot": "1"}, "by_lot"),
        ({"station": "1", "since": "1h"}, "by_station"),
        ({"disposition": ["fail", "review"], "station": "1"}, "flagged"),
        ({"class_name": "pit"}, "flagged"),
        ({"since": "2h", "model": 3}, "by_time"),
    ],
)
def test_sqlite_searches_the_most_selective_index_and_sorts_nothing(tmp_path, filters, index):
    write_observations(
        str(tmp_path / "log.sqlite"), [make_observation("fail", ["pit"], model="3", station="1")]
    )
    with InspectionLog(str(tmp_path / "log.sqlite")) as log, log.database.connect() as connection:
        statements = []
        event.listen(connection.engine, "before_cursor_execute", lambda *call: statements.append(call[2:4]))
        log.list_inspections(**filters)
        statement, parameters = next(call for call in statements if "ORDER BY inspections" in call[0])
        plan = str(connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters).all())
    assert f"INDEX inspections_{index}" in plan
    assert "B-TREE FOR ORDER BY" not in plan


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"serail": None}, "Unknown filter 'serail'"),
        ({"serial": "a\0"}, "serial must be valid Unicode without NUL"),
        ({"station": "\udcff"}, "station must be valid Unicode"),
        ({"disposition": "fail,bad"}, "one of pass, review, fail, invalid, got 'bad'"),
        ({"since": "yesterday"}, "since must be a time such as"),
        ({"until": "0001-01-01T00:00+10:00"}, "until must be a time such as"),
        ({"since": "1h", "until": "2h"}, "since must not be later than until"),
        ({"limit": 0}, "limit must be from 1 to 1000, got 0"),
        ({"after": 2**63}, "after must be from 0"),
        ({"after": 1, "before": "a"}, "not both"),
    ],
)
def test_an_invalid_argument_is_named(tmp_path, arguments, message):
    with pytest.raises(SettingsError, match=message):
        InspectionLog(str(tmp_path / "log.sqlite")).list_inspections(**arguments)


def test_too_many_buckets_are_refused(log):
    with pytest.raises(SettingsError, match="gives 10080 buckets"):
        log.summarize_inspections(since="7d", bucket_minutes=1)


def test_a_time_without_an_offset_is_local(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        times = ["2027-01-06 14:03:11.204", "2027-01-06T13:03:11.204Z", "2027-01-06T08:03:11.204-05:00"]
        parsed = {
            parse_time("since", value) for value in [*times, datetime(2027, 1, 6, 13, 3, 11, 204000, UTC)]
        }
    time.tzset()
    assert list(map(format_timestamp, parsed)) == ["2027-01-06T13:03:11.204Z"]
    assert parse_time("since", "1.5h") == pytest.approx((time.time() - 5400) * 1000, abs=5000)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, text) for text in ("", "SN-1", "a=b", "a, b; c")),
        *((text, f"'{text}") for text in ("=1+1", "+1", "-1", "@SUM(A1)", " =1", '"=1', "\tx", "\uff1d1")),
        ("a;=1", "a;'=1"),
        ("a\n@b", "a\n'@b"),
    ],
)
def test_no_cell_starts_a_formula(text, expected):
    assert escape_formula(text) == expected


def test_exports_hold_every_row_once(database_url, log, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_PAGE_ROWS", 2)
    observations = [
        make_observation(
            "fail", ["=cmd|x", "划痕"], serial='=HYPERLINK("a","b")', station="@L1", lot="a,\nb"
        ),
        *map(make_observation, ("pass", "review", "invalid")),
    ]
    write_observations(database_url, observations)
    log.settle_review(observations[2].inspection_id, "pass", reviewer="+night")
    for name in ("rows.csv", "rows.jsonl"):
        log.export_inspections(tmp_path / name)
    content = (tmp_path / "rows.csv").read_bytes()
    assert content.startswith(codecs.BOM_UTF8 + b"inspection_id,timestamp,serial,")
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
    assert get_ids(rows) == get_ids(observations)
    expected = {
        "serial": '\'=HYPERLINK("a","b")',
        "station": "'@L1",
        "lot": "a,\nb",
        "classes": "'=cmd|x, 划痕",
    }
    assert rows[0].items() >= expected.items()
    assert json.loads(rows[0]["detections"]) == observations[0].result.to_dict()["detections"]
    assert (rows[2]["decision"], rows[2]["reviewer"], rows[3]["error"]) == (
        "pass",
        "'+night",
        "the frame is too dark",
    )
    lines = (tmp_path / "rows.jsonl").read_bytes().splitlines()
    assert list(map(json.loads, lines)) == list(log.iterate_inspections())
    assert b"".join(log.stream_export(serial="none")) == content.splitlines(keepends=True)[0]
