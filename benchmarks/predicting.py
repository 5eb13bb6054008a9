"""`flawgate predict` compared with `yolo predict` on a directory of all the images. Both save drawings."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tabulate import tabulate

from benchmarks.peer_models import export_peer_models, get_peer_environment
from benchmarks.served import BenchmarkContext, build_flawgate_command, create_parser
from flawgate.artifacts.candidates import EvaluatedCandidate


def main() -> None:
    options = create_parser(__doc__).parse_args()
    context = BenchmarkContext(options)
    workspace = context.prepare_workspace(options.trained)
    images, output_directory, samples = workspace / "images", workspace / "drawn", context.dataset.samples
    images.mkdir(exist_ok=True)
    for sample in samples:
        (images / f"{sample.id}{sample.suffix}").write_bytes(context.dataset.image_bytes(sample))
    weights = export_peer_models(workspace, context.data, context.splits, int8=False)[".pt"]
    size = EvaluatedCandidate.load_from_directory(workspace).network.framing.width
    yolo = [f"model={weights}", f"source={images}", f"imgsz={size}", f"project={output_directory}"]
    commands = {
        "flawgate predict": build_flawgate_command("predict", images, "--out", output_directory),
        "yolo predict": [str(Path(sys.executable).with_name("yolo")), "predict", *yolo],
    }
    seconds = {}
    for name, command in commands.items():
        shutil.rmtree(output_directory, ignore_errors=True)
        start, cpu = time.perf_counter(), sum(os.times()[2:4])
        variables = os.environ | get_peer_environment(workspace)
        subprocess.run(command, cwd=workspace, env=variables, check=True, capture_output=True)
        seconds[name] = time.perf_counter() - start, sum(os.times()[2:4]) - cpu
        if (drawn := len(list(output_directory.rglob("*.jpg")))) != len(samples):
            raise SystemExit(f"{name} drew {drawn} of {len(samples)} images.")
    rows = [(name, wall, cpu, seconds["yolo predict"][0] / wall) for name, (wall, cpu) in seconds.items()]
    print(tabulate(rows, (f"{len(samples)} images", "Seconds", "CPU seconds", "Speed"), "github", ".1f"))


if __name__ == "__main__":
    main()
