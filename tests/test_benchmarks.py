"""Benchmarks are not run in CI, so a rename in the source could break one unnoticed."""

import sys
from pathlib import Path

import pytest

from tests.support import run

ROOT = Path(__file__).parents[1]


@pytest.mark.end_to_end
def test_every_benchmark_can_be_imported():
    # peer_service loads a model when it is imported, and uses nothing from flawgate.
    names = sorted({path.stem for path in ROOT.glob("benchmarks/*.py")} - {"peer_service"})
    assert "training" in names
    run(sys.executable, "-c", "; ".join(f"import benchmarks.{name}" for name in names), cwd=ROOT)
