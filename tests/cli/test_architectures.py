import json

import pytest

from tests.support import run

pytestmark = pytest.mark.end_to_end


def test_sizes_are_given_outside_a_workspace(tmp_path):
    result = run("flawgate", "architectures", "fp-yolov8", "--classes", 4, "--json", cwd=tmp_path)
    assert json.loads(result.stdout) == [
        {"name": "fp-yolov8", "parameters": 2_522_404, "fused_parameters": 2_516_452, "gflops": 6.28}
    ]


def test_a_misspelt_architecture_gets_a_suggestion(tmp_path):
    assert (
        "Did you mean yolo11n?" in run("flawgate", "architectures", "yolov11n", cwd=tmp_path, status=2).stderr
    )
