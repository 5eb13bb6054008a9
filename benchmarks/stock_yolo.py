"""The peer of benchmarks.training: ultralytics' YOLOv8n with its default settings, in a process of its own.

It trains on a YOLO directory, and leaves its boxes on validation and test under each way of running it.
"""

import argparse
import itertools
import json
import os
import shutil
import time
from pathlib import Path

import matplotlib

import flawgate  # noqa: F401  (switches ultralytics' telemetry off)

NMS_IOUS = (0.3, 0.4, 0.5, 0.6, 0.7)
TIMES_FILE = "times.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--image-size", type=int, required=True)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--seconds", type=float, help="ultralytics' own time budget, in place of --epochs")
    parser.add_argument("--steps", type=int, help="stop after this many steps, and write only their times")
    options = parser.parse_args()
    out = options.out.resolve()

    # With a font in place, the dataset check downloads none.
    (out / "config/Ultralytics").mkdir(parents=True, exist_ok=True)
    font = Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf"
    shutil.copy(font, out / "config/Ultralytics/Arial.ttf")
    os.environ["YOLO_CONFIG_DIR"] = str(out / "config")
    from ultralytics import YOLO

    common = {
        "data": str(options.data.resolve() / "data.yaml"),
        "imgsz": options.image_size,
        "project": str(out),
        "exist_ok": True,
        "plots": False,
    }
    model, marks = YOLO("yolov8n.yaml"), []
    model.add_callback("on_train_epoch_start", lambda _: marks.append(time.monotonic()))
    step_start_times = []

    def record_step(_: object) -> None:
        step_start_times.append(time.monotonic())
        if len(step_start_times) > options.steps:
            step_seconds = [end - start for start, end in itertools.pairwise(step_start_times)]
            (out / TIMES_FILE).write_text(json.dumps({"step_seconds": step_seconds}))
            raise SystemExit

    if options.steps:
        model.add_callback("on_train_batch_start", record_step)
    began = time.monotonic()
    model.train(**common, epochs=options.epochs, time=options.seconds and options.seconds / 3600)
    times = {
        "seconds": time.monotonic() - began,
        "epoch_seconds": [end - start for start, end in itertools.pairwise(marks)],
    }

    # `rect` pads each image, which is ultralytics' default and does not always help it.
    for split, iou, rect in itertools.product(("val", "test"), NMS_IOUS, (True, False)):
        best = YOLO(out / "train/weights/best.pt")
        best.val(**common, split=split, iou=iou, rect=rect, save_json=True, name=f"{split}/{iou}-{rect}")
    (out / TIMES_FILE).write_text(json.dumps(times))


if __name__ == "__main__":
    main()
