import shutil
from pathlib import Path

import pytest

from tests.support import SCRIPTS, run

UNITS = Path(__file__).parents[2] / "infra/systemd"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not on PATH")
def test_systemd_accepts_the_timer_once_the_program_is_linked(tmp_path):
    def verify_units(status):
        units = [UNITS / f"flawgate-run@srv-line1.{kind}" for kind in ("timer", "service")]
        home = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
        return run("systemd-analyze", "--user", "verify", *units, status=status, **home).stderr

    assert ".local/bin/flawgate" in verify_units(status=1)
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / ".local/bin/flawgate").symlink_to(SCRIPTS / "flawgate")
    assert "flawgate-run" not in verify_units(status=0)
