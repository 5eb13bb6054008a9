"""The time from a request to its part on the console's Live screen, in Chromium, with two workers.

python -m benchmarks.console DEMO_WORKSPACE
"""

import argparse
import random
import shutil
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.served import build_flawgate_command, run_server
from flawgate.demo.line import LineClient, generate_frames
from tests.browser import QUIET_FLAGS

# The serial and the image are inserted together, and are on screen at the next animation frame.
_WAIT_SCRIPT = "(serial) => document.querySelector('.latest .serial')?.textContent === serial && Date.now()"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, help="a workspace that `flawgate demo` made")
    parser.add_argument("--parts", type=int, default=60)
    options = parser.parse_args()
    registry, rng, delays_ms = str(options.workspace.resolve() / "registry"), random.Random(0), []
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server(
            build_flawgate_command("serve", "--workers", 2),
            Path(directory),
            FLAWGATE_REGISTRY=registry,
            FLAWGATE_LOG_URL=f"{directory}/log.sqlite",
        ) as server,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_FLAGS) as browser,
    ):
        page = browser.new_page()
        page.goto(f"{server.url}/console")
        page.get_by_text("Waiting for the first part").wait_for()
        for frame in islice(generate_frames(defect_rate=0.5, invalid_rate=0, seed=0), options.parts):
            # A random phase against the log's flushes and the page's polls.
            time.sleep(rng.uniform(0, 0.5))
            start_ms = 1000 * time.time()
            LineClient(server.url, None).send_frame(frame, "benchmark")  # A new connection, to either worker.
            delays_ms.append(page.wait_for_function(_WAIT_SCRIPT, arg=frame.serial).json_value() - start_ms)
            if (
                not page.locator(".latest .frame canvas").count()
                or page.locator(".latest .placeholder").count()
            ):
                raise SystemExit(f"{frame.serial} was shown without its image.")
    print(
        f"{len(delays_ms)} parts: median {statistics.median(delays_ms):.0f} ms, max {max(delays_ms):.0f} ms"
    )


if __name__ == "__main__":
    main()
