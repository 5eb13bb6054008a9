import os
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import settings

import flawgate  # noqa: F401  (switches telemetry off before any test imports a dependency)

pytest_plugins = [
    "tests.demo_run",
    "tests.browser",
    "tests.minio_server",
    "tests.postgresql_server",
    "tests.label_studio_server",
    "tests.store_locations",
    "tests.skip_policy",
]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # each worker has a core
os.environ["YOLO_VERBOSE"] = "false"

END_TO_END_FIXTURES = {"demo_run", "label_studio_server", "real_data", "page"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep tests that share a server in one worker, and order those that need the demo after it has run."""
    groups = defaultdict(list)
    for item in items:
        if END_TO_END_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.end_to_end)
        name = (
            "label-studio"
            if "label_studio_server" in item.fixturenames
            else str(item.path.relative_to(item.config.rootpath))
        )
        item.add_marker(pytest.mark.xdist_group(name))
        groups[name].append(item)

    def get_sort_key(name):
        needs_demo = any("demo_run" in item.fixturenames for item in groups[name])
        return name != "tests/pipeline/test_demo.py", needs_demo, name != "label-studio"

    items[:] = [item for name in sorted(groups, key=get_sort_key) for item in groups[name]]


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("FLAWGATE_TEST_DATA")
    if not directory:
        pytest.skip("FLAWGATE_TEST_DATA does not name a directory with neu-det/, bsdata/ and magnetic-tile/")
    return Path(directory).resolve()
