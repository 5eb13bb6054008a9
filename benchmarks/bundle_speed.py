"""The request rate of the default bundle, as a fraction of its detector's alone, on each back end.

The detector alone has no anomaly model, no frame check and no review band. Use a dataset with good parts.
"""

import shutil
import statistics
from contextlib import ExitStack
from pathlib import Path

from tabulate import tabulate

from benchmarks.served import (
    BenchmarkContext,
    build_flawgate_command,
    copy_workspace,
    create_parser,
    run_server,
)
from flawgate.artifacts.candidates import MODEL_DIRECTORY
from flawgate.artifacts.model_card import CARD_FILE, ModelCard
from flawgate.inference.devices import get_cuda_error
from flawgate.settings.inspection import InspectionSettings

DETECTOR_ONLY = InspectionSettings.model_validate(
    {
        "anomaly": {"enabled": False},
        "frame_check": {"enabled": False},
        "thresholds": {"target_escape_rate": None},
    }
)
CLIENT_COUNT, ROUND_COUNT = 32, 3


def load_card(workspace: Path) -> ModelCard:
    return ModelCard.load(workspace / MODEL_DIRECTORY / CARD_FILE)


def select_float32(model_directory: Path) -> None:
    card = load_card(model_directory.parent)
    card.model_copy(update={"precision": "float32"}).save(model_directory / CARD_FILE)


def compare_workspaces(context: BenchmarkContext, workspaces: list[Path], device: str, seconds: int) -> list:
    """Alternate between the detector's server and the bundle's, and return the medians."""
    command = build_flawgate_command("serve", "--device", device)
    with ExitStack() as stack:
        servers = [stack.enter_context(run_server(command, workspace)) for workspace in workspaces]
        rounds = [[context.run_load(s, CLIENT_COUNT, seconds) for s in servers] for _ in range(ROUND_COUNT)]
    by_server = list(zip(*rounds, strict=True))
    rates = [statistics.median(result.rate for result in results) for results in by_server]
    cpu_ms = [statistics.median(result.cpu_ms for result in results) for results in by_server]
    return [*rates, f"{rates[1] / rates[0]:.0%}", *cpu_ms, f"{cpu_ms[0] / cpu_ms[1]:.0%}"]


def main() -> None:
    from flawgate.steps.evaluate import evaluate_candidate

    parser = create_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=3, help="the duration of each round")
    options = parser.parse_args()
    context = BenchmarkContext(options)
    bundle = context.prepare_workspace(options.trained)
    if not load_card(bundle).anomaly:
        raise SystemExit("This dataset has too few good parts for an anomaly model.")

    def evaluate_detector(model_directory: Path) -> None:
        shutil.rmtree(model_directory)
        arguments = context.data, context.splits, DETECTOR_ONLY, model_directory.parent
        evaluate_candidate(bundle / "exported", *arguments)

    pair = [copy_workspace(bundle, "detector", evaluate_detector), bundle]
    cases = {"CPU, float32": ([copy_workspace(each, "float32", select_float32) for each in pair], "cpu")}
    if "int8" in (precisions := [load_card(each).precision for each in pair]):
        cases[f"CPU, {' and '.join(dict.fromkeys(precisions))}"] = pair, "cpu"
    if not get_cuda_error():
        cases["CUDA, float16"] = pair, "cuda"
    rows = [[name, *compare_workspaces(context, *case, options.seconds)] for name, case in cases.items()]
    headers = ["Back end", "Detector/s", "Bundle/s", "Ratio", "Detector CPU ms", "Bundle CPU ms", "Ratio"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
