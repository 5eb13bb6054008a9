"""A simulated production line, which sends generated parts to a running service."""

import os
import random
import time
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import urlencode

import urllib3

from flawgate.demo.defects import DEFECTS
from flawgate.demo.noise import PortableRng
from flawgate.demo.pipes import generate_pipe_image
from flawgate.errors import FlawgateError, ModelError, find_root_cause
from flawgate.wording import printable

PARTS_PER_LOT = 500
TIMEOUT_SECONDS = 30

# Unequal, as on a real line, so that the Pareto chart has an order.
_DEFECT_WEIGHTS = {"scratch": 8, "flash": 4, "crack": 2, "skin": 1}
_SECOND_DEFECT_PROBABILITY = 0.25
_UNLIT_ILLUMINATION = 0.01
# A third seed, so that no part repeats an image of the demo's dataset, whose generators have two.
_STREAM_ID = 1


class Frame(NamedTuple):
    serial: str
    lot: str
    content: bytes
    description: str
    """The ground truth: "good", "unlit", or the classes of the defects."""


def generate_frames(defect_rate: float, invalid_rate: float, seed: int | None) -> Iterator[Frame]:
    """Yield frames without end. Serials contain the seed, so two runs share one only for the same part."""
    seed = random.randrange(16**4) if seed is None else seed
    rng = random.Random(seed)
    for number in count(1):
        labels = []
        if rng.random() < defect_rate:
            defect_count = 1 + (rng.random() < _SECOND_DEFECT_PROBABILITY)
            labels = rng.choices(list(_DEFECT_WEIGHTS), list(_DEFECT_WEIGHTS.values()), k=defect_count)
        is_unlit = rng.random() < invalid_rate
        illumination = _UNLIT_ILLUMINATION if is_unlit else 1
        content, _ = generate_pipe_image(labels, PortableRng(seed, number, _STREAM_ID), illumination)
        yield Frame(
            serial=f"SIM-{seed:04X}-{number:05d}",
            lot=f"SIM-{seed:04X}-L{1 + (number - 1) // PARTS_PER_LOT}",
            content=content,
            description="unlit" if is_unlit else ", ".join(labels) or "good",
        )


def limit_rate[Item](items: Iterable[Item], items_per_second: float) -> Iterator[Item]:
    """Yield `items` at a steady rate. A slow consumer is not followed by a burst."""
    deadline = time.monotonic()
    for item in items:
        time.sleep(max(0, deadline - time.monotonic()))
        deadline = time.monotonic() + 1 / items_per_second
        yield item


class LineClient:
    def __init__(self, url: str, api_key: str | None) -> None:
        self.url = url.rstrip("/").removesuffix("/console")
        # http.client encodes a header as Latin-1, and the service compares the key's own bytes.
        headers = {"Authorization": f"Bearer {os.fsencode(api_key).decode('latin-1')}"} if api_key else {}
        # Only a 503 with Retry-After is retried: the service was overloaded, and inspected nothing.
        retries = urllib3.Retry(connect=0, read=0, other=0, redirect=False, status=5, allowed_methods=None)
        self._pool = urllib3.PoolManager(headers=headers, timeout=TIMEOUT_SECONDS, retries=retries)

    def check_demo_model(self) -> None:
        """Raise ModelError for a plant's own service, whose log must hold no generated part."""
        classes = self._request_json("GET", "/status").get("classes", [])
        if set(classes) != set(DEFECTS):
            raise ModelError(
                f"The service at {self.url} does not run the demo's model: expected the classes "
                f"{sorted(DEFECTS)}, got {classes}. Serve a workspace that `flawgate demo` made."
            )

    def send_frame(self, frame: Frame, station: str) -> str:
        """Return the frame's disposition, or "invalid" if the frame check refused it."""
        query = urlencode({"serial": frame.serial, "station": station, "lot": frame.lot})
        return self._request_json("POST", f"/predict?{query}", frame.content).get("disposition", "invalid")

    def _request_json(self, method: str, path: str, body: bytes | None = None) -> dict[str, Any]:
        try:
            response = self._pool.request(method, self.url + path, body=body)
        except urllib3.exceptions.HTTPError as error:
            raise FlawgateError(
                f"The request to {self.url} failed: {find_root_cause(error)}. "
                "Start the service with `flawgate serve`, or give its address with --url."
            ) from None
        if response.headers.get("Content-Type") != "application/json":
            raise FlawgateError(f"{self.url} is not a flawgate service: it did not respond with JSON.")
        document = response.json()
        if response.status not in (200, 422):
            advice = " This command reads it from FLAWGATE_API_KEY." if response.status == 401 else ""
            message = printable(str(document.get("error")))
            raise FlawgateError(f"The service responded with status {response.status}: {message}{advice}")
        return document
