import pytest

from flawgate.errors import SettingsError
from flawgate.monitoring.log.reviews import ReviewConflictError
from flawgate.monitoring.log.rows import InspectionNotFoundError
from tests.monitoring.log.observations import get_ids, make_observation, run_writer, write_observations


def test_a_decision_is_recorded_beside_the_disposition_and_is_not_overwritten(database_url, log):
    second, first = (make_observation("review", ["pit"], offset_ms=offset_ms) for offset_ms in (2, 1))
    write_observations(database_url, [second, first, failed := make_observation("fail")])
    assert get_ids(log.get_review_queue()["items"]) == get_ids([first, second])
    assert log.get_review_queue(limit=1)["pending"] == 2

    row = log.settle_review(first.inspection_id, "pass", reviewer="night shift")
    assert (row["disposition"], row["verdict"]) == ("review", "fail")
    assert row["review"].items() >= {"decision": "pass", "reviewer": "night shift"}.items()
    assert log.settle_review(first.inspection_id, "pass", reviewer="other") == row
    with pytest.raises(ReviewConflictError, match="settled as pass"):
        log.settle_review(first.inspection_id, "fail")
    assert log.settle_review(first.inspection_id, "fail", replace=True)["review"]["decision"] == "fail"
    assert log.settle_review(failed.inspection_id, "pass")["review"]["decision"] == "pass"
    assert log.get_review_queue() == {
        "pending": 1,
        "items": [log.get_inspection(second.inspection_id) | {"blind": False}],
    }
    with pytest.raises(InspectionNotFoundError):
        log.settle_review("other", "pass")
    with pytest.raises(SettingsError, match="got 'maybe'"):
        log.settle_review(second.inspection_id, "maybe")


def test_the_requests_of_a_shadow_trial_are_blind_and_follow_the_held_parts(database_url, log):
    passed, settled, held = (
        make_observation(name, ["pit"], serial="SN1") for name in ("pass", "fail", "review")
    )
    write_observations(database_url, [passed, settled, held])
    log.settle_review(settled.inspection_id, "fail")
    with run_writer(database_url) as writer:
        for inspection_id in [*get_ids([passed, passed, settled, held]), "a lost row"]:
            writer.request_review(inspection_id, b"original", "trial-1")
    queue = log.get_review_queue()
    assert (queue["pending"], get_ids(queue["items"])) == (2, get_ids([held, passed]))
    blind_keys = {"blind", "inspection_id", "timestamp", "station", "width", "height", "has_image"}
    assert [set(item) for item in queue["items"]] == [blind_keys | {"serial"}, blind_keys]
    assert log.get_image(passed.inspection_id) == b"original"

    log.cancel_reviews("trial-1")
    (item,) = log.get_review_queue()["items"]
    assert (item["inspection_id"], item["blind"]) == (held.inspection_id, False)
    assert log.get_inspection(settled.inspection_id)["review"]["decision"] == "fail"
