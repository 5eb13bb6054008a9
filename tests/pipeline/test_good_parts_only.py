"""A plant's first day: from images of good parts alone to a served anomaly model."""

import json
import shutil

import numpy as np
import pytest

import flawgate
from flawgate.boxes import area, intersection
from flawgate.demo.noise import PortableRng
from flawgate.demo.pipes import generate_pipe_image
from flawgate.explaining.files import explain_file
from flawgate.inference.detector import Detector
from flawgate.inference.devices import CPU_HALF
from flawgate.inspection.inspector import Inspector
from flawgate.labelling.champion import Champion
from flawgate.labelling.suspects import rank_suspects
from flawgate.workspace.layout import WorkspaceLayout
from tests.serving.servers import run_server
from tests.support import SCRIPTS, command_environment, run

pytestmark = pytest.mark.end_to_end

GOOD = [generate_pipe_image([], PortableRng(8, number))[0] for number in range(20)]
DEFECTIVE = [
    generate_pipe_image([label], PortableRng(9, number))
    for number, label in enumerate(["crack", "flash", "scratch", "skin"] * 5)
]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("good-parts")
    (directory / "images").mkdir()
    for number in range(100):
        (directory / f"images/{number}.bmp").write_bytes(generate_pipe_image([], PortableRng(7, number))[0])
    run("flawgate", "init", "line", cwd=directory)
    run("flawgate", "import", "../images", "--unlabelled-is-good", cwd=directory / "line")
    return directory / "line", run("flawgate", "run", cwd=directory / "line").stdout


@pytest.fixture(scope="module")
def inspector(first_run):
    return flawgate.load_inspector(first_run[0], device="cpu")


@pytest.fixture(scope="module")
def model_directory(first_run):
    return WorkspaceLayout(first_run[0]).fetch_model("1")


def test_the_run_promotes_a_version_and_says_that_escapes_are_not_measured(first_run):
    _, output = first_run
    assert "is the new champion" in output
    assert "escape rate is not measured" in output


def test_unseen_defects_are_sent_to_review_with_their_region(inspector):
    assert sum(inspector.inspect_image(image).disposition == "pass" for image in GOOD) >= 16
    results = [(inspector.inspect_image(image), box) for image, (box,) in DEFECTIVE]
    assert [[r.disposition, *r.reasons] for r, _ in results].count(["review", "anomaly"]) >= 19
    overlaps = [area(intersection(np.array(r.anomaly.box_xyxy), np.array(box.xyxy))) for r, box in results]
    assert np.count_nonzero(overlaps) >= 18


def test_the_half_precision_back_end_gives_the_same_scores(inspector, model_directory):
    half = Inspector(Detector(model_directory, CPU_HALF), "1")
    for image in (GOOD[0], DEFECTIVE[0][0]):
        expected = inspector.inspect_image(image).anomaly.score
        assert half.inspect_image(image).anomaly.score == pytest.approx(expected, abs=0.05)


def test_relabelling_and_explain_work_without_a_detector(inspector, model_directory, tmp_path):
    image = DEFECTIVE[0][0]
    [(_, prediction)] = Champion(inspector, {}, None).predict_items([image], bytes, "Picking")
    assert prediction.features.anomaly_score > 1
    assert list(rank_suspects([], [], inspector.thresholds)) == []
    (tmp_path / "part.bmp").write_bytes(image)
    reply = explain_file(model_directory, "1", tmp_path / "part.bmp", tmp_path)
    assert reply["heat_maps"] == {"anomaly": str(tmp_path / "part.anomaly.jpg")}


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_service_does_not_pass_a_defective_part(first_run, tmp_path):
    (tmp_path / "part.bmp").write_bytes(DEFECTIVE[0][0])
    with run_server([SCRIPTS / "flawgate", "serve"], first_run[0], command_environment()) as server:
        url = f"{server.url}/predict"
        reply = json.loads(run("curl", "--data-binary", "@part.bmp", url, cwd=tmp_path).stdout)
    assert (reply["verdict"], reply["disposition"], reply["detections"]) == ("fail", "review", [])
    assert reply["anomaly"]["score"] > 1
