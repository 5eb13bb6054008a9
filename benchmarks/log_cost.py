"""Measures what the inspection log costs: services with and without it, under load in interleaved rounds."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import psutil
import urllib3

from benchmarks.served import Server, build_flawgate_command, run_server
from tests.postgresql_server import run_postgresql

_REQUEST_COUNT = 200
_WRK_SCRIPT = """
local bodies, index = {}, 0
function init(arguments)
  for path in io.lines(arguments[1]) do
    local file = io.open(path, "rb")
    bodies[#bodies + 1] = file:read("*a")
    file:close()
  end
  math.randomseed(os.time())
end
function request()
  index = index % #bodies + 1
  return wrk.format("POST", "/predict?station=L1&lot=7&serial=SN" .. math.random(1e9), nil, bodies[index])
end
function done(summary)
  local e = summary.errors
  print(string.format("[%d, %f, %d]", summary.requests, summary.duration / 1e6,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""


def build_mixes(server: Server, directory: Path, reject_fraction: float) -> dict[str, list[Path]]:
    """Return lists of images with a known share of rejects, according to the served model."""
    paths: dict[str | None, list[Path]] = {"pass": [], "fail": [], None: []}
    for path in sorted(path.resolve() for path in directory.rglob("*") if path.is_file())[:_REQUEST_COUNT]:
        reply = urllib3.request("POST", f"{server.url}/predict", body=path.read_bytes()).json()
        paths[reply.get("verdict")].append(path)
    mixes = {"100% rejects": paths["fail"]}
    if paths["pass"]:
        passed, failed, period = cycle(paths["pass"]), cycle(paths["fail"]), round(1 / reject_fraction)
        usual = [next(passed if index % period else failed) for index in range(_REQUEST_COUNT)]
        mixes = {f"{reject_fraction:.0%} rejects": usual, **mixes}
    return mixes


def get_cpu_seconds(server: Server, includes_database: bool) -> float:
    processes = server.process.children()
    if includes_database:
        processes += [
            child for child in psutil.Process().children(recursive=True) if child.name() == "postgres"
        ]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def run_round(server: Server, includes_database: bool, work: Path, seconds: int) -> tuple[float, float]:
    """Return the requests a second, and the CPU milliseconds of each."""
    before = get_cpu_seconds(server, includes_database)
    command = ["wrk", "-t1", "-c8", f"-d{seconds}s", "--timeout=30s", f"-s{work / 'load.lua'}", server.url]
    output = subprocess.check_output([*command, "--", work / "images.txt"], text=True)
    request_count, duration, error_count = json.loads(output.splitlines()[-1])
    # The rows that are still buffered belong to this round.
    while (log := urllib3.request("GET", f"{server.url}/status").json()["log"]) and log["buffered_rows"]:
        time.sleep(0.1)
    if log and (log["lost_rows"] or log["lost_images"]):
        raise SystemExit(f"The log dropped data: {log}")
    if error_count:
        raise SystemExit(f"{error_count} requests failed:\n{output}")
    return request_count / duration, 1000 * (
        get_cpu_seconds(server, includes_database) - before
    ) / request_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, help="a workspace with a champion; its own log is not used")
    parser.add_argument("images", type=Path, help="a directory of its images")
    parser.add_argument("--reject-fraction", type=float, default=0.05)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    options = parser.parse_args()
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (work / "load.lua").write_text(_WRK_SCRIPT)
        # A small image limit, so that the rounds also pay for evictions.
        common = {
            "FLAWGATE_REGISTRY": str(options.workspace.resolve() / "registry"),
            "FLAWGATE_LOG_MAX_IMAGE_MB": "10",
        }
        urls = {
            "no log": "",
            "SQLite": str(work / "log.sqlite"),
            "PostgreSQL": stack.enter_context(run_postgresql()).create_database(),
        }
        servers = {
            name: stack.enter_context(
                run_server(build_flawgate_command("serve"), work, **common, FLAWGATE_LOG_URL=url)
            )
            for name, url in urls.items()
        }
        for mix, paths in build_mixes(servers["no log"], options.images, options.reject_fraction).items():
            (work / "images.txt").write_text("\n".join(map(str, paths)))
            rounds = [
                {
                    name: run_round(server, name == "PostgreSQL", work, seconds)
                    for name, server in servers.items()
                }
                for seconds in (1, *[options.seconds] * options.rounds)
            ][1:]
            print(f"{mix}, {statistics.mean(path.stat().st_size for path in paths) / 1000:.0f} kB an image")
            for name in servers:
                rate, cpu_ms = (statistics.median(each[name][index] for each in rounds) for index in (0, 1))
                rate_change, cpu_change = (
                    statistics.median(each[name][index] / each["no log"][index] - 1 for each in rounds)
                    for index in (0, 1)
                )
                throughput = f"{rate:6.0f} requests/s ({rate_change:+.1%})"
                print(f"  {name:11}{throughput}{cpu_ms:7.3f} CPU ms ({cpu_change:+.1%})")


if __name__ == "__main__":
    main()
