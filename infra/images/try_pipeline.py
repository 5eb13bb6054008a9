"""Run by build.sh in the pipeline image. Creates trial/registry with a champion, and trial/part.bmp."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import yaml

from flawgate.demo.pipes import write_pipe_images

PARAMS = """
candidates:
  small: {architecture: yolov8n, start_from: null, image_size: 96, batch_size: 8, epochs: 5}
gate:
  first_min_map50: 0.0
  first_min_f1: 0.0
  first_max_escape_rate: 1.0
  first_max_false_reject_rate: 1.0
  first_max_review_rate: 1.0
  first_max_refusal_rate: 1.0
"""

assert os.getuid() != 0, "the image runs as root"
Path(os.environ["HF_HOME"]).mkdir(exist_ok=True)
os.environ["OMP_NUM_THREADS"] = "1"  # more threads only contend on a busy build machine
images = Path("images").resolve()
write_pipe_images(images, count=150, seed=1)
subprocess.run(["flawgate", "init", "trial"], check=True)
os.chdir("trial")
Path("params.yaml").write_text(PARAMS)
for command in (["import", str(images)], ["run"], ["cluster", "compile", "compiled"]):
    subprocess.run(["flawgate", *command], check=True)
shutil.copyfile(min(images.glob("*.bmp")), "part.bmp")

# Run the export step with its compiled command line.
spec = next(yaml.safe_load_all(Path("compiled/retrain.yaml").read_text()))
container = spec["deploymentSpec"]["executors"]["exec-export"]["container"]


def describe_model_artifact(path: str) -> dict[str, object]:
    return {"artifacts": [{"uri": str(Path(path).resolve()), "type": {"schemaTitle": "system.Model"}}]}


task = {
    "inputs": {"artifacts": {"trained": describe_model_artifact("build/trained/small")}},
    "outputs": {
        "artifacts": {"exported": describe_model_artifact("pod/exported")},
        "outputFile": "pod/outputs.json",
    },
}
arguments = [json.dumps(task) if argument == "{{$}}" else argument for argument in container["args"]]
subprocess.run([*container["command"], *arguments], check=True)
assert Path("pod/exported/model.onnx").exists()
