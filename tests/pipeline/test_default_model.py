"""The README's commands and the API page's examples, with the default model, from import to a verdict."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from flawgate.demo.pipes import write_pipe_images
from tests.serving.servers import run_server
from tests.support import SCRIPTS, command_environment, run

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.end_to_end


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def read_quick_start():
    block = next(block for block in read_code_blocks("README.md", "sh") if "flawgate init" in block)
    return [line.split("#")[0].strip() for line in block.splitlines()]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A home directory in which the quick start has promoted the default model."""
    home = tmp_path_factory.mktemp("home")
    _install, init, import_, train, _serve, _request = read_quick_start()
    write_pipe_images(home / "labelled-images", count=150, seed=3)
    run("sh", "-ec", f"{init}\n{import_}", HOME=str(home))
    # The one edit: a short schedule, to keep the test affordable.
    (home / "line-1/params.yaml").write_text(json.dumps({"candidates": {"flawnet": {"epochs": 30}}}))
    assert "Version 1 (flawnet) is the new champion" in run("sh", "-c", train, cwd=home / "line-1").stdout

    write_pipe_images(home / "unseen", count=20, seed=4)
    label = next(path for path in sorted(home.glob("unseen/*.xml")) if "crack" in path.read_text())
    shutil.copy(label.with_suffix(".bmp"), home / "part.jpg")
    return home


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_quick_start_serves_the_default_model(home):
    *_, serve, request = read_quick_start()
    champion = json.loads(run("flawgate", "models", "show", "--json", cwd=home / "line-1").stdout)
    assert champion["lineage"]["settings"]["candidate"]["pretrained"] is True
    assert (champion["architecture"], champion["verdict"]) == ("flawnet", "promote")
    program, *arguments = shlex.split(serve)
    with run_server([SCRIPTS / program, *arguments], home / "line-1", command_environment()) as server:
        reply = run("sh", "-c", request.replace("http://127.0.0.1:3000", server.url), cwd=home).stdout
    assert json.loads(reply)["verdict"] == "fail"
    assert "crack" in [detection["label"] for detection in json.loads(reply)["detections"]]


def test_the_examples_of_the_api_page_run(home):
    checks = """
import os
assert (os.getcwd(), os.environ["PATH"], os.environ["ULTRALYTICS_API_KEY"]) == before
assert (publication.verdict, publication.champion, result.verdict) == ("promote", "1", "fail")
assert abs(failed_count - imported.defective) < 0.2 * len(paths)
assert len(sensitive.detections) >= len(result.detections)
"""
    before = 'import os; before = os.getcwd(), os.environ["PATH"], "callers-key"'
    program = "\n".join([before, *read_code_blocks("docs/python-api.md", "python"), checks])
    output = run(sys.executable, "-c", program, cwd=home, ULTRALYTICS_API_KEY="callers-key").stdout
    assert output.splitlines()[0].startswith("1 ")
    assert output.splitlines()[1].startswith("promote 1 ")
    assert output.splitlines()[-1].startswith("not inspected: the scale of an array of float64 is ambiguous")
    assert Image.open(home / "part-with-boxes.png").mode == "RGB"
