"""A pytest plugin: where FLAWGATE_TEST_EXPECTED_SKIPS is set, a skip whose reason it does not match fails."""

import os
import re

import pytest


def fail_unexpected_skip(report):
    pattern = os.environ.get("FLAWGATE_TEST_EXPECTED_SKIPS")
    if pattern and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not re.search(pattern, reason):
            report.outcome, report.longrepr = "failed", f"Unexpected skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_unexpected_skip((yield))
