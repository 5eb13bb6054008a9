"""The host's CPU time for a request, with a runtime that returns stored outputs, against release 0.1.0."""

import json
import shlex
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
from tabulate import tabulate

from benchmarks.served import (
    STORED_OUTPUTS,
    BenchmarkContext,
    build_flawgate_command,
    copy_workspace,
    create_parser,
    run_server,
)
from flawgate.artifacts.check_images import CHECK_ANOMALY_SCORES_FILE, CHECK_RESULTS_FILE, CheckResults
from flawgate.artifacts.model_card import CARD_FILE, ONNX_FILE, ModelCard

_CLIENT_COUNT = 8


def convert_to_format_1(model_directory: Path) -> None:
    """Keep the float32 detector alone, which is what release 0.1.0 can read."""
    card, model = ModelCard.load(model_directory / CARD_FILE), onnx.load(model_directory / ONNX_FILE)
    fields = card.model_dump(mode="json", include={"network", "nms_iou", "thresholds"})
    (model_directory / CARD_FILE).write_text(json.dumps({"format": 1, **fields}))
    del model.graph.output[1:]
    onnx.save(model, model_directory / ONNX_FILE)
    results = CheckResults.load(model_directory / CHECK_RESULTS_FILE)
    CheckResults(boxes=results.float_boxes or results.boxes).save(model_directory / CHECK_RESULTS_FILE)
    (model_directory / CHECK_ANOMALY_SCORES_FILE).unlink(missing_ok=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--other", type=shlex.split, metavar="COMMAND", help="release 0.1.0's `flawgate`")
    parser.add_argument("--seconds", type=int, default=1, help="of load on each server, in each round")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    context = BenchmarkContext(options)
    workspace, own = context.prepare_workspace(options.trained), build_flawgate_command()
    sides = {
        "This release": (own, workspace, {}),
        "This release, without the log": (own, workspace, {"FLAWGATE_LOG_ENABLED": "false"}),
    }
    if options.other:
        sides["Release 0.1.0"] = options.other, copy_workspace(workspace, "format-1", convert_to_format_1), {}
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(
                run_server([*command, "serve", "--device", "cpu"], path, **STORED_OUTPUTS, **variables)
            )
            for name, (command, path, variables) in sides.items()
        }
        for server in servers.values():
            # Each worker stores the outputs for each image.
            request_count = 0
            while request_count < 4 * len(context.test):
                request_count += context.run_load(server, _CLIENT_COUNT, 1).requests
        rounds = [
            [context.run_load(server, _CLIENT_COUNT, options.seconds) for server in servers.values()]
            for _ in range(options.rounds)
        ]
        box_counts = [context.count_mean_boxes(server) for server in servers.values()]
    cpu_ms = np.array([[result.cpu_ms for result in results] for results in rounds])
    medians, ratios = np.median(cpu_ms, axis=0), np.median(cpu_ms / cpu_ms[:, -1:], axis=0)
    headers = ["Server", "CPU ms/request", "Ratio to the last row", "Boxes/image"]
    print(tabulate(zip(servers, medians, ratios, box_counts, strict=True), headers, "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
