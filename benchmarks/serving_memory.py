"""The workers' memory over 100,000 requests. Requires wrk."""

from tabulate import tabulate

from benchmarks.served import BenchmarkContext, build_flawgate_command, create_parser, run_server


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    options = parser.parse_args()
    context = BenchmarkContext(options)
    with run_server(build_flawgate_command("serve"), context.prepare_workspace(options.trained)) as server:
        context.run_load(server, 8, 3)
        rows = [(0, server.get_memory_mb())]
        while rows[-1][0] < options.requests:
            rows.append((rows[-1][0] + context.run_load(server, 8, 20).requests, server.get_memory_mb()))
    print(tabulate(rows, ("Requests after a warm-up", "Resident MB"), "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
