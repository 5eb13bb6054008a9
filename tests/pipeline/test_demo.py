import json
import subprocess
import sys
from pathlib import Path

import pytest

from flawgate.demo.pipes import write_pipe_images
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.tracking import GENERATED_DATA_HASH, read_tracked_data_hash
from tests.demo_run import guarded_environment
from tests.support import SCRIPTS, run

pytestmark = pytest.mark.end_to_end

CHECKOUT = Path(__file__).parents[2]


def test_the_demo_ends_with_a_good_champion_and_how_to_serve_it(demo_run):
    champion = json.loads(run("flawgate", "models", "show", "--json", cwd=demo_run.root).stdout)
    assert champion["version"] == "1"
    assert champion["test"]["map50"] >= 0.8
    lines = [line for line in demo_run.output.splitlines() if " left" not in line]
    assert "generated" in lines[0]
    assert f"  {SCRIPTS.resolve() / 'flawgate'} serve" in lines[-6:]
    assert "http://127.0.0.1:3000/console" in lines[-3]
    assert lines[-1] == f"  {SCRIPTS.resolve() / 'flawgate'} simulate"
    assert len(lines) < 35, demo_run.output


def test_the_report_of_a_real_run_shows_its_verdict_and_heat_maps(demo_run, page):
    page.goto((demo_run.root / "build/gate/report.html").as_uri())
    assert "Promote" in page.inner_text("h1")
    heat_maps = page.locator("h3:has-text('HiResCAM') + .gallery img")
    assert heat_maps.evaluate_all("images => images.map(image => image.naturalWidth > 0)") == [True] * 4


def test_the_demo_opens_no_connection_beyond_loopback(demo_run):
    assert [line for line in demo_run.network_log if line.startswith("blocked")] == []
    for step in ("validate", "train", "export", "evaluate", "illustrate", "gate", "publish", "bentoml build"):
        assert any(step in line for line in demo_run.network_log), f"{step} ran unwatched"


def test_the_network_guard_notices_a_lookup(tmp_path):
    # The event alone, with no lookup behind it.
    program = "import sys; sys.audit('socket.getaddrinfo', 'host.invalid', 443, 0, 0, 0)"
    subprocess.run([sys.executable, "-c", program], env=guarded_environment(tmp_path), capture_output=True)
    assert "blocked host.invalid" in (tmp_path / "network.log").read_text()


def test_the_generated_data_is_what_the_committed_pointer_names(demo_run):
    committed = run("git", "show", "HEAD:data.dvc", cwd=CHECKOUT).stdout
    assert (demo_run.root / "data.dvc").read_text() == committed
    assert read_tracked_data_hash(WorkspaceLayout(demo_run.root)) == GENERATED_DATA_HASH


def test_the_demo_leaves_imported_data_alone(tmp_path):
    write_pipe_images(tmp_path / "own", count=3, seed=7)
    run("flawgate", "init", tmp_path / "plant")
    run("flawgate", "import", tmp_path / "own", cwd=tmp_path / "plant")
    before = (tmp_path / "plant/data.dvc").read_text()
    assert "holds imported data" in run("flawgate", "demo", tmp_path / "plant", status=1).stderr
    assert (tmp_path / "plant/data.dvc").read_text() == before
    assert len(list((tmp_path / "plant/data").glob("images/*/*"))) == 3
