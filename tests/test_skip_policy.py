import sys
from pathlib import Path

import pytest

from tests.support import run

SKIPS = {
    "marker": "@pytest.mark.skip(reason={!r})\ndef test_a(): pass",
    "call": "def test_a(): pytest.skip({!r})",
    "module": "pytest.skip({!r}, allow_module_level=True)",
}


@pytest.mark.parametrize("kind", SKIPS)
@pytest.mark.parametrize(("reason", "is_expected"), [("no CUDA GPU", True), ("no minio", False)])
def test_only_an_expected_skip_passes(tmp_path, kind, reason, is_expected):
    (tmp_path / "test_skipped.py").write_text(f"import pytest\n{SKIPS[kind].format(reason)}\n")
    (tmp_path / "test_passing.py").write_text("def test_b(): pass\n")
    result = run(
        *(sys.executable, "-m", "pytest", "-p", "skip_policy", "--continue-on-collection-errors"),
        cwd=tmp_path,
        status=0 if is_expected else 1,
        PYTHONPATH=str(Path(__file__).parent),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        FLAWGATE_TEST_EXPECTED_SKIPS="CUDA",
    )
    assert ("1 passed, 1 skipped" if is_expected else f"Unexpected skip. Skipped: {reason}") in result.stdout
