"""The peer of benchmarks.serving: ultralytics behind BentoML, configured as their docs recommend."""

import json
import os

import bentoml
from PIL.Image import Image

SETTINGS = json.loads(os.environ["PEER"])


@bentoml.service(workers=SETTINGS["workers"], logging={"access": {"enabled": False}})
class Peer:
    def __init__(self) -> None:
        import numpy as np
        import torch
        from ultralytics import YOLO

        self.model = YOLO(SETTINGS["weights"], task="detect")
        self.model(np.zeros((64, 64, 3), np.uint8), verbose=False, **SETTINGS["predict"])
        # After the first call, in which ultralytics sets its own thread count.
        torch.set_num_threads(SETTINGS["threads"])

    @bentoml.api
    def predict(self, image: Image) -> dict:
        return {"detections": self.model(image, verbose=False, **SETTINGS["predict"])[0].summary()}
