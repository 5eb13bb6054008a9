import json
import shutil
import sys

import pytest
from PIL import Image

from flawgate.artifacts.check_images import CheckResults
from flawgate.cli.inference import _format_reply
from flawgate.errors import FlawgateError
from flawgate.inference.checks import load_verified_detector
from tests.support import run


def test_predict_draws_each_image_and_names_the_unreadable(workspace, tmp_path):
    for directory in ("day", "night"):
        (tmp_path / "shift" / directory).mkdir(parents=True)
        shutil.copy(workspace.build / "samples/generated_0001.bmp", tmp_path / "shift" / directory / "1.bmp")
    (tmp_path / "shift/cut.jpg").write_bytes(b"")
    result = run("flawgate", "predict", tmp_path / "shift", "--json", cwd=workspace.root, status=1)
    assert [reply.get("verdict") for reply in json.loads(result.stdout)] == [None, "fail", "fail"]
    assert "1 of 3 not inspected" in result.stderr
    drawings = list((workspace.build / "predictions").iterdir())
    assert len(drawings) == 2
    assert Image.open(drawings[0]).convert("HSV").getchannel("S").getextrema()[1] > 150  # red on grey


def test_a_part_for_review_is_printed_as_failed():
    box = {"label": "pit", "confidence": 0.3, "width_mm": 1.5, "height_mm": 2.0}
    reply = {"image": "1.png", "verdict": "fail", "disposition": "review", "reasons": ["anomaly"]}
    reply |= {"detections": [], "review_detections": [box], "anomaly": {"score": 1.4}}
    assert _format_reply(reply) == "fail  1.png  review: pit 0.30 (1.5×2 mm), anomaly 1.40"


def test_predict_imports_neither_torch_nor_ultralytics(demo_run, tmp_path):
    arguments = ["predict", "build/samples", "--out", str(tmp_path)]
    program = (
        "import sys; sys.modules.update(torch=None, ultralytics=None);"
        f"from flawgate.cli.main import flawgate; flawgate({arguments!r})"
    )
    assert "fail" in run(sys.executable, "-c", program, cwd=demo_run.root).stdout


def test_a_model_that_does_not_reproduce_its_stored_results_is_refused(workspace):
    model = workspace.fetch_model("1")
    stored = CheckResults.load(model / "checks/expected.json").boxes
    drifted = {
        name: (boxes[0]._replace(confidence=boxes[0].confidence - 0.05),) for name, boxes in stored.items()
    }
    CheckResults(boxes=drifted).save(model / "checks/expected.json")
    with pytest.raises(FlawgateError, match="Version 1 does not reproduce its stored result"):
        load_verified_detector(model, "1")


def test_explain_names_a_missing_image(tmp_path):
    assert "gone.png is not a file" in run("flawgate", "explain", "gone.png", cwd=tmp_path, status=1).stderr
