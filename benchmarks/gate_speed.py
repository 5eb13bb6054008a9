"""The time of one comparison, beside a bootstrap that rescores each resample with faster-coco-eval.

python -m benchmarks.gate_speed [TRUTH CHAMPION CANDIDATE] [--peer-resamples 40]

With no COCO files, the detections are simulated on 270 of NEU-DET's label files.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from benchmarks.simulated_models import Scene, neu_det_labels
from flawgate.evaluation.coco_files import CocoTruth
from flawgate.evaluation.comparison import ModelPredictions, compare
from flawgate.evaluation.scoring import mean_ap50
from flawgate.settings.gate import GateSettings

# About 70 detections an image, as a detector gives when it reports down to confidence 0.001.
LOOK_ALIKES_PER_BOX = 30


def load(files):
    if files:
        coco = CocoTruth.read(files[0])
        return coco.truth, [coco.read_results(path) for path in files[1:]]
    random = np.random.default_rng(0)
    scene = Scene(neu_det_labels(), 270, random, LOOK_ALIKES_PER_BOX)
    return scene.truth, [scene.detect(0.0, random) for _ in range(2)]


def as_entries(boxes_by_image, truth):
    return {
        image: [
            {
                "category_id": truth.classes.index(box.label) + 1,
                "bbox": [box.x1, box.y1, box.width, box.height],
                "area": box.width * box.height,
                "iscrowd": 0,
                "score": box.confidence,
            }
            for box in boxes_by_image[image]
        ]
        for image in truth.boxes
    }


def as_coco(entries, images, classes):
    """A drawn image gets a new id each time, since COCO's evaluators drop repeated ids."""
    placed = [(id, entry) for id, image in enumerate(images, 1) for entry in entries[image]]
    return COCO(
        {
            "images": [{"id": id} for id in range(1, len(images) + 1)],
            "categories": [{"id": id, "name": name} for id, name in enumerate(classes, 1)],
            "annotations": [
                {**entry, "id": id, "image_id": image} for id, (image, entry) in enumerate(placed, 1)
            ],
        }
    )


def peer_map50(true, detected):
    """The peer does only what mAP50 needs: one IoU, one range of areas, one limit on detections."""
    evaluation = COCOeval_faster(true, detected, "bbox", print_function=lambda *_: None)
    evaluation.params.iouThrs = np.array([0.5])
    evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, 1e10]], ["all"]
    evaluation.params.maxDets = [100]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return precision[precision >= 0].mean()


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--peer-resamples", type=int, default=40)
    options = parser.parse_args()
    if len(options.files) not in (0, 3):
        parser.error("give three COCO files, or none")

    truth, models = load(options.files)
    images, settings = list(truth.boxes), GateSettings()
    true_entries, model_entries = as_entries(truth.boxes, truth), [as_entries(each, truth) for each in models]

    def peer(drawn):
        true = as_coco(true_entries, drawn, truth.classes)
        return [peer_map50(true, as_coco(entries, drawn, truth.classes)) for entries in model_entries]

    np.testing.assert_allclose(peer(images), [mean_ap50(truth, each) for each in models], atol=1e-4)

    champion, candidate = (
        ModelPredictions(each, dict.fromkeys(truth.classes, 0.25), truth.classes) for each in models
    )
    ours = statistics.median(seconds(compare, truth, candidate, champion, settings) for _ in range(7))
    draws = np.random.default_rng(0).choice(images, (options.peer_resamples, len(images))).tolist()
    theirs = statistics.median(seconds(peer, drawn) for drawn in draws) * settings.resamples

    detections = sum(len(boxes) for each in models for boxes in each.values()) // 2
    print(f"{len(images)} images, {detections:,} detections a model, {settings.resamples:,} resamples")
    print(f"flawgate, every check:         {ours:8.3f} s")
    print(f"faster-coco-eval, mAP50 alone: {theirs:8.1f} s (scaled from {options.peer_resamples} resamples)")
    print(f"ratio:                         {theirs / ours:8.0f}×")


if __name__ == "__main__":
    main()
