"""The service's peak memory under concurrent requests that are as large as its limits allow.

The service runs in CGROUP, a directory of the cgroup file system that has a memory limit and that you may
write to. The run fails if the kernel kills a process.
"""

import argparse
import io
import random
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import urllib3
from PIL import Image
from tabulate import tabulate

from benchmarks.served import build_flawgate_command, run_server

_SIDE = 8900
"""A square of 79 million pixels."""


def encode_image(mode: str, side: int, image_format: str, **options: Any) -> bytes:
    content = io.BytesIO()
    # Blocks of noise: a uniform frame would be refused before the network runs.
    blocks = np.random.default_rng(0).integers(32, 224, (side // 100, side // 100), np.uint8)
    image = Image.fromarray(blocks).resize((side, side), Image.Resampling.NEAREST).convert(mode)
    image.save(content, image_format, **options)
    return content.getvalue()


def generate_requests() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield each kind of request: its name, its query and its arguments to urllib3."""
    yield "79 MP RGBA PNG", "", {"body": encode_image("RGBA", _SIDE, "PNG", compress_level=1)}
    yield "79 MP progressive JPEG", "", {"body": encode_image("RGB", _SIDE, "JPEG", progressive=True)}
    yield "79 MP WebP", "", {"body": encode_image("RGB", _SIDE, "WEBP", method=0)}
    yield "127 MB BMP", "", {"body": encode_image("RGB", 6500, "BMP")}
    yield "79 MP Mono8", f"?pixel_format=Mono8&width={_SIDE}&height={_SIDE}", {"body": bytes(_SIDE**2)}
    yield "64 BMPs of 2 MB", "", {"fields": [("images", ("a.bmp", encode_image("RGB", 800, "BMP")))] * 64}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, help="a workspace with a champion")
    parser.add_argument("cgroup", type=Path)
    parser.add_argument("--clients", type=int, default=8)
    options = parser.parse_args()
    requests = list(generate_requests())
    mixes = {request[0]: [request] * options.clients for request in requests}
    mixes["All, shuffled"] = random.Random(0).sample(requests * 4, 4 * len(requests))
    join_cgroup = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(options.cgroup)]
    rows = []
    with run_server([*join_cgroup, *build_flawgate_command("serve")], options.workspace) as server:
        processes = [server.process, *server.process.children()]

        def send_request(request: tuple[str, str, dict[str, Any]]) -> int:
            url = f"{server.url}/predict{request[1]}"
            return urllib3.request("POST", url, retries=False, timeout=600, **request[2]).status

        for name, mix in mixes.items():
            peak_bytes = 0
            with ThreadPoolExecutor(options.clients) as pool:
                futures = [pool.submit(send_request, request) for request in mix]
                while not all(future.done() for future in futures):
                    peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
                    time.sleep(0.01)
            statuses = Counter(future.result() for future in futures)
            rows.append((name, dict(sorted(statuses.items())), peak_bytes // 2**20))
        if not all(process.is_running() for process in processes):
            raise SystemExit("A process of the service was killed.")
    print(tabulate(rows, ("Requests", "Count by status", "Peak MiB"), "github"))


if __name__ == "__main__":
    main()
