"""Gives ultralytics the same weights as a `.pt` file, and has it make its own OpenVINO INT8 export."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import flawgate  # noqa: F401  (switches telemetry off)
from flawgate.artifacts.candidates import TrainedCandidate
from flawgate.artifacts.model_card import WEIGHTS_FILE
from flawgate.artifacts.splits import SplitLists
from flawgate.dataset.versions import open_dataset

_CALIBRATION_IMAGES = 304  # ultralytics requires over 300, in whole batches.


def export_peer_models(workspace: Path, data: Path, splits: Path, int8: bool) -> dict[str, Path]:
    """Export in a subprocess, because flawgate blocks the import of OpenVINO's converter."""
    directory = workspace / "peer"
    models = {".pt": directory / "best.pt"} | (
        {"INT8": directory / "best_int8_openvino_model"} if int8 else {}
    )
    if not all(path.exists() for path in models.values()):
        shutil.rmtree(directory, ignore_errors=True)
        command = [sys.executable, "-m", __name__, workspace, data, splits, *(["--int8"] if int8 else [])]
        result = subprocess.run(
            command, env=os.environ | get_peer_environment(workspace), capture_output=True
        )
        if result.returncode:
            raise SystemExit(result.stderr.decode())
    return models


def get_peer_environment(workspace: Path) -> dict[str, str]:
    """CI switches off the telemetry of OpenVINO's converter."""
    return {"CI": "true", "YOLO_CONFIG_DIR": str(workspace / "peer/config")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("workspace", "data", "splits"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--int8", action="store_true")
    options = parser.parse_args()
    directory, trained = options.workspace / "peer", options.workspace / "trained"

    # With a font in place, the dataset check downloads none.
    (directory / "config/Ultralytics").mkdir(parents=True)
    (directory / "config/Ultralytics/Arial.ttf").touch()
    import torch
    from PIL import Image
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    from flawgate.models.weights import load_weights
    from flawgate.training.examples import write_examples

    candidate = TrainedCandidate.load_from_directory(trained)
    classes, framing = candidate.network.classes, candidate.network.framing
    model = DetectionModel(f"{candidate.settings.architecture}.yaml", nc=len(classes), verbose=False)
    model.load_state_dict(load_weights(trained / WEIGHTS_FILE)[0])
    model.names = dict(enumerate(classes))
    torch.save({"model": model, "train_args": {"task": "detect"}}, directory / "best.pt")
    if options.int8:
        dataset = open_dataset(options.data)
        samples = SplitLists.load(options.splits).get_samples("train", dataset)[:_CALIBRATION_IMAGES]
        (directory / "calibration/images").mkdir(parents=True)
        examples = write_examples(dataset, samples, framing, directory / "calibration/examples")
        for index in range(len(examples)):
            Image.fromarray(examples.read_pixels(index)).save(directory / f"calibration/images/{index}.bmp")
        description = {"train": "images", "val": "images", "names": classes}
        (directory / "calibration/data.yaml").write_text(json.dumps(description))
        data = str(directory / "calibration/data.yaml")
        # ultralytics' OpenVINO export calls this function, which PyTorch 2.16 no longer exports.
        torch.jit.trace = torch.jit._trace.trace
        YOLO(directory / "best.pt").export(format="openvino", quantize=8, imgsz=framing.width, data=data)


if __name__ == "__main__":
    main()
