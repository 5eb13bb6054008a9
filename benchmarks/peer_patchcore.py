"""Fits and runs anomalib's PatchCore with its default settings. It runs in anomalib's own environment.

Standard input has the JSON {"train": paths, "test": paths, "coreset_ratio": number}.
"""

import json
import sys
import time


def main() -> None:
    import torch
    from anomalib.data.utils import read_image
    from anomalib.models import Patchcore
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = 60
    job, patchcore = json.load(sys.stdin), Patchcore()
    model, transform = patchcore.model, patchcore.pre_processor.transform

    def run_model(path: str):
        return model(transform(read_image(path, as_tensor=True))[None])

    with torch.no_grad():
        start = time.process_time()
        model.train()
        for path in job["train"]:
            run_model(path)
        model.subsample_embedding(job["coreset_ratio"])
        fitted = time.process_time()
        model.eval()
        scores = [float(run_model(path).pred_score) for path in job["test"]]
    times = {"fit_seconds": fitted - start, "image_seconds": (time.process_time() - fitted) / len(scores)}
    print(json.dumps({"scores": scores, **times}))


if __name__ == "__main__":
    main()
