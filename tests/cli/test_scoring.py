import json

import pytest

from tests.support import run

pytestmark = pytest.mark.end_to_end


@pytest.fixture
def directory(tmp_path):
    boxes = [{"image_id": id, "category_id": 1 + id % 2, "bbox": [5, 5, 20, 20]} for id in range(200)]
    documents = {
        "truth": {
            "images": [{"id": id} for id in range(220)],
            "categories": [
                {"id": 1, "name": "crack"},
                {"id": 2, "name": "dent"},
                {"id": 3, "name": "unused"},
            ],
            "annotations": boxes,
        },
        "strong": [{**box, "score": 0.4} for box in boxes],
        "weak": [{**box, "score": 0.9} for box in boxes[:160]],
        "cracks": [{**box, "score": 0.9} for box in boxes[::2]],
        "nothing": [],
    }
    for name, document in documents.items():
        (tmp_path / name).write_text(json.dumps(document))
    return tmp_path


def answer(directory, *arguments):
    return json.loads(run("flawgate", *arguments, "--json", cwd=directory).stdout)


def test_score_uses_the_stated_threshold_and_never_the_best(directory):
    usual, strict = (
        answer(directory, "score", "truth", "strong", *more) for more in ([], ["--threshold", 0.5])
    )
    assert (usual["map50"], usual["map50_95"], usual["f1"], usual["classes"]["dent"]["threshold"]) == (
        1,
        1,
        1,
        0.25,
    )
    assert (strict["map50"], strict["f1"], strict["escape_rate"]) == (1, 0, 1)
    assert usual["classes"]["unused"]["ap50"] is None


@pytest.mark.parametrize(
    ("arguments", "verdict"),
    [
        ("weak strong", "promote"),
        ("strong weak", "reject"),
        ("weak strong --candidate-threshold 0.5", "reject"),
        ("weak cracks", "reject"),
        ("nothing strong", "promote"),
        ("nothing nothing", "reject"),
    ],
)
def test_compare(directory, arguments, verdict):
    assert answer(directory, "compare", "truth", *arguments.split())["verdict"] == verdict


def test_compare_takes_the_gate_settings_of_a_workspace(directory):
    (directory / "dvc.yaml").touch()
    margins = "map50_margin: 0.5, f1_margin: 0.5, class_margin: 0.5, escape_margin: 0.5, max_latency_ms: 5"
    (directory / "params.yaml").write_text(f"candidates: {{small: {{}}}}\ngate: {{{margins}}}\n")
    assert run("flawgate", "compare", "truth", "strong", "weak", cwd=directory).stdout.startswith(
        "Verdict: promote"
    )


def test_faults_are_one_message(directory):
    assert (
        "not a COCO annotation file"
        in run("flawgate", "score", "weak", "truth", cwd=directory, status=1).stderr
    )
    assert "absent" in run("flawgate", "score", "truth", "absent", cwd=directory, status=1).stderr
    assert (
        "range"
        in run("flawgate", "score", "truth", "weak", "--threshold", "nan", cwd=directory, status=2).stderr
    )
