"""Times each command, stage and request, with its peak memory, on a small, a large and a high-resolution set.

FLAWGATE_TEST_DATA names the folder that holds neu-det/. All three sets are generated. Training is capped.
The `minio` and `label-studio` programs must be on PATH.
"""

import argparse
import os
import random
import shutil
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import urllib3
from PIL import Image
from tabulate import tabulate

from benchmarks.served import build_flawgate_command, run_server
from benchmarks.small_models import neu_det
from benchmarks.strips import write_labelled_strips
from flawgate.dataset.versions import Dataset
from flawgate.workspace.git import commit_paths, run_git
from tests.label_studio_server import running_label_studio
from tests.minio_server import MinioServer

SETS = {"1,800": 1800, "18,000": 18000, "20MP": 40}
TWENTY_MP = (5472, 3648)
PERIOD_S = 0.05
REQUESTS = 20

Costs = dict[str, list[float]]
"""By step: seconds, and the peak of all the command's processes together, in GB."""


def write_halves(steel: Dataset, folder: Path, count: int) -> None:
    """Each image is the left of one NEU-DET image and the right of another, with the boxes that remain."""
    folder.mkdir(parents=True)
    chance, pixels = random.Random(0), {sample.id: steel.pixels(sample) for sample in steel.labelled}
    for number in range(count):
        left, right = chance.sample(steel.labelled, 2)
        seam, side, rows = chance.randrange(70, 130), left.width, []
        for sample, start, end in ((left, 0, seam), (right, seam, side)):
            for box in sample.boxes:
                x1, x2 = max(box.x1, start), min(box.x2, end)
                if x2 - x1 > box.width / 5:
                    place = np.array([(x1 + x2) / 2, (box.y1 + box.y2) / 2, x2 - x1, box.height]) / side
                    rows.append(f"{steel.classes.index(box.label)} {' '.join(map(str, place))}\n")
        joined = np.hstack([pixels[left.id][:, :seam], pixels[right.id][:, seam:]])
        Image.fromarray(joined).save(folder / f"{number}.jpg", quality=90)
        (folder / f"{number}.txt").write_text("".join(rows))
    (folder / "classes.txt").write_text("\n".join(steel.classes))


def dvc_stage(child: psutil.Process) -> str | None:
    stage = child.environ().get("DVC_STAGE")
    return stage and f"stage {stage.partition('@')[0]}"


def kubeflow_step(child: psutil.Process) -> str | None:
    return "Kubeflow, train" if ("--function_to_execute", "train") in pairwise(child.cmdline()) else None


def watch(
    root: Path, name: str, *command: object, step_of: Callable[[psutil.Process], str | None] = lambda _: None
) -> Costs:
    """The time in which a child process runs a step goes to that step, and the rest to `name`."""
    costs: Costs = defaultdict(lambda: [0.0, 0.0])
    scripts = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    last = time.perf_counter()
    process = psutil.Popen(list(map(str, command)), cwd=root, env=os.environ | scripts, stdout=sys.stderr)
    while process.poll() is None:
        time.sleep(PERIOD_S)
        with suppress(psutil.Error):
            children = process.children(recursive=True)
            cost = costs[next(filter(None, map(step_of, children)), name)]
            cost[1] = max(cost[1], sum(each.memory_info().rss for each in (process, *children)) / 1e9)
            cost[0], last = cost[0] + time.perf_counter() - last, time.perf_counter()
    costs[name][0] += time.perf_counter() - last
    if process.returncode:
        raise SystemExit(f"{name} failed in {root}.")
    return costs


def request_cost(root: Path, images: list[Path]) -> list[float]:
    with run_server(build_flawgate_command("serve"), root) as server:
        seconds = []
        for body in map(Path.read_bytes, images):
            began = time.perf_counter()
            reply = urllib3.request("POST", f"{server.url}/predict", body=body, timeout=120)
            seconds.append(time.perf_counter() - began)
            if reply.status != 200:
                raise SystemExit(reply.data.decode())
        return [statistics.median(seconds), server.get_memory_mb() / 1000]


def measure(source: Path, root: Path, minutes: float) -> Costs:
    shutil.rmtree(root, ignore_errors=True)
    costs = watch(source, "init", *build_flawgate_command("init", root))
    (root / "params.yaml").write_text(f"candidates: {{flawnet: {{preset: quick, max_minutes: {minutes}}}}}\n")
    costs |= watch(root, "import", *build_flawgate_command("import", source))
    costs |= watch(root, "DVC, between stages", "dvc", "repro", "--quiet", step_of=dvc_stage)
    costs |= watch(root, "dvc repro, unchanged", "dvc", "repro", "--quiet")
    for name, *arguments in (
        ("models list",),
        ("data versions",),
        ("data dump", root / "dump"),
        ("predict", source, "--json"),
        ("explain", min(source.glob("*.jpg"))),
    ):
        quietly = ["sh", "-c", 'exec "$@" >/dev/null', "-"]
        costs |= watch(root, name, *quietly, *build_flawgate_command(*name.split(), *arguments))
    costs["one request"] = request_cost(root, sorted(source.glob("*.jpg"))[:REQUESTS])
    return costs | measure_shared(root)


def measure_shared(root: Path) -> Costs:
    """MinIO runs on the same cores. Its time counts, and its memory does not."""
    with MinioServer(root / ".flawgate/minio").run_server() as minio:
        os.environ.update(AWS_ACCESS_KEY_ID=minio.user, AWS_SECRET_ACCESS_KEY=minio.password)
        run_git(root, "init", "--quiet", "--bare", ".flawgate/origin.git")
        run_git(root, "remote", "add", "origin", ".flawgate/origin.git")
        bucket = ("s3://scale", "--endpoint", f"http://{minio.address}")
        costs = watch(root, "connect", *build_flawgate_command("connect", *bucket))
        commit_paths(root, "Use the bucket", "params.yaml", ".dvc/config")
        costs |= watch(root, "data push", *build_flawgate_command("data", "push"))
        submit = build_flawgate_command("cluster", "submit", "--local")
        costs |= watch(root, "Kubeflow, all but train", *submit, step_of=kubeflow_step)
        costs |= watch(root, "Kubeflow, unchanged", *submit)
        return costs | measure_relabelling(root, submit)


def measure_relabelling(root: Path, submit: list[object]) -> Costs:
    """With no pool, the batch is all suspects. Each is submitted less its first box."""
    with running_label_studio(root / ".flawgate/label-studio") as studio:
        os.environ.update(studio.environment)
        costs = watch(root, "relabel push", *build_flawgate_command("relabel", "push"))
        for task in studio.tasks():
            studio.submit(task, task["predictions"][-1]["result"][1:])
        costs |= watch(root, "Kubeflow, relabel", *submit, "--pipeline", "relabel")
        for name in ("relabel status", "relabel pull"):
            costs |= watch(root, name, *build_flawgate_command(*name.split()))
        return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="keeps the generated images")
    parser.add_argument("--only", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--minutes", type=float, default=1, help="of training")
    options = parser.parse_args()
    work, columns = options.work.resolve(), {}
    for name in options.only:
        source = work / f"images-{SETS[name]}"
        if not (source / "classes.txt").exists():
            shutil.rmtree(source, ignore_errors=True)
            if name == "20MP":
                write_labelled_strips(source, SETS[name], TWENTY_MP, defect_px=16, suffix=".jpg")
            else:
                write_halves(neu_det(work / "neu-det"), source, SETS[name])
        columns[name] = measure(source, work / f"workspace-{SETS[name]}", options.minutes)
    steps = dict.fromkeys(step for costs in columns.values() for step in costs)
    rows = [
        [step, *("{:.3g} s, {:.2f} GB".format(*costs.get(step, (0, 0))) for costs in columns.values())]
        for step in steps
    ]
    print(tabulate(rows, ["Step", *columns], "github"))


if __name__ == "__main__":
    main()
