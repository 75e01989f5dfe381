"""Times `stepdiff` and its peers as whole processes, on the same files, and prints Markdown.

    python benchmarks/speed.py [--work DIR]

It needs the `cpu` environment, PyPI, 12 GB of disk and 4 GiB of memory. It exits with 1 if a
target is missed.

Start-up counts. The commands run in turn for three rounds, and the median is reported. CPU seconds
are user and system time, children included. Peak memory is the resident size summed over a
command's processes, so pages that forked readers share count more than once.

The peer is HolisticTraceAnalysis's `TraceDiff.compare_traces`, with its defaults and in its own
environment. It sums time by name, where stepdiff builds a call tree. The floor is msgspec, which
only decodes each file's events. speed_inputs.py describes the inputs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from uv import find_uv_bin

PEER = "HolisticTraceAnalysis==0.5.0"
ONCE_BEYOND_S = 30  # a command that takes longer is not repeated
STEPDIFF = (sys.executable, "-m", "stepdiff")
TRACE_DIFF = """
import sys
from hta.trace_diff import TraceDiff
print(TraceDiff.compare_traces(*sys.argv[1:]).nlargest(20, "diff_duration"))
"""
# The fastest way to get at the events: typed, with their arguments skipped.
FLOOR = """
import sys, msgspec
class Event(msgspec.Struct, gc=False):
    ph: str = ""; cat: str = ""; name: str = ""; ts: float = 0; dur: float = 0
    pid: int | str = 0; tid: int | str = 0
class Trace(msgspec.Struct):
    traceEvents: list[Event]
for folder in sys.argv[1:]:
    msgspec.json.decode(open(folder + "/trace.json", "rb").read(), type=Trace)
"""


class Cost(NamedTuple):
    cpu_s: float  # user and system, children included
    wall_s: float
    mib: float  # of all its processes together
    processes: float


class Target(NamedTuple):
    what: str
    measured: float
    limit: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.measured >= self.limit if self.at_least else self.measured <= self.limit


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keep the inputs here, and use them again")
    parser.add_argument("--repeats", type=int, default=3, help="the median run is reported")
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)).resolve()
        prepare(work)
        load_before = os.getloadavg()[0]
        costs = measure_all(work, arguments.repeats)
        print_costs(costs, work)
    checked = targets(costs)
    print("\n| target | measured | limit | |\n|---|--:|--:|---|")
    for target in checked:
        limit = f"{'at least ' * target.at_least}{target.limit:g}"
        verdict = "met" if target.met else "**missed**"
        print(f"| {target.what} | {target.measured:.2f} | {limit} | {verdict} |")
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"\n{cores} cores; load average {load_before:.1f} before and {load:.1f} after.")
    return int(not all(target.met for target in checked))


def prepare(work: Path) -> None:
    if (work / "ready").exists():
        return
    uv, peer = find_uv_bin(), work / "peer"
    subprocess.run([uv, "venv", "-q", "--clear", "--python", sys.executable, peer], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--python", peer, PEER], check=True)
    subprocess.run([peer / "bin/python", "-c", "import hta.trace_diff"], check=True)
    # In a process of its own: Linux counts a parent's peak memory into its children's.
    subprocess.run([sys.executable, Path(__file__).with_name("speed_inputs.py"), work], check=True)
    (work / "ready").touch()


def measure_all(work: Path, repeats: int) -> dict[tuple[str, str], Cost]:
    commands: dict[tuple[str, str], tuple[str | Path, ...]] = {}
    for name in ("one-step", "whole", "tenfold", "4-ranks", "8-ranks", "large-logs", "small-logs"):
        sides = work / name / "a", work / name / "b"
        commands[name, "stepdiff"] = (*STEPDIFF, "compare", *sides, "--json")
        if name in ("one-step", "whole"):
            commands[name, "msgspec"] = (sys.executable, "-c", FLOOR, *sides)
            commands[name, "HTA"] = (work / "peer/bin/python", "-c", TRACE_DIFF, *sides)
    commands["snapshot.pickle", "stepdiff"] = (*STEPDIFF, "read", work / "snapshot.pickle")
    commands["--help", "stepdiff"] = (*STEPDIFF, "--help")
    # In rounds, so that a drift of the machine falls on all alike.
    runs: dict[tuple[str, str], list[Cost]] = {key: [] for key in commands}
    for _ in range(repeats):
        for key, command in commands.items():
            if not (runs[key] and runs[key][0].wall_s > ONCE_BEYOND_S):
                runs[key].append(measure(command))
                print(f"{key[1]}, {key[0]}: {runs[key][-1].wall_s:.2f} s", file=sys.stderr)
    return {key: Cost(*map(median, zip(*costs, strict=True))) for key, costs in runs.items()}


def measure(command: tuple[str | Path, ...]) -> Cost:
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        together, processes = 0, 1
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                together = max(together, sum(one.memory_info().rss for one in family))
                processes = max(processes, len(family))
            time.sleep(0.02 if time.perf_counter() - started < 1 else 0.1)
        wall_s = time.perf_counter() - started
        _, status, usage = ended
        if status:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode()[-2000:]}")
    mib = max(usage.ru_maxrss / 2**10, together / 2**20)
    return Cost(usage.ru_utime + usage.ru_stime, wall_s, mib, processes)


def print_costs(costs: dict[tuple[str, str], Cost], work: Path) -> None:
    print("| input | MB | tool | CPU s | wall s | peak MiB |\n|---|--:|---|--:|--:|--:|")
    for (name, tool), cost in costs.items():
        files = [work / name, *(work / name).glob("*/*")]
        megabytes = sum(file.stat().st_size for file in files if file.is_file()) / 1e6
        figures = f"{cost.cpu_s:.2f} | {cost.wall_s:.2f} | {cost.mib:,.0f}"
        print(f"| {name} | {megabytes:,.0f} | {tool} | {figures} |")


def targets(costs: dict[tuple[str, str], Cost]) -> list[Target]:
    ours = {name: cost for (name, tool), cost in costs.items() if tool == "stepdiff"}
    found = []
    for name in ("one-step", "whole"):
        peer, floor = costs[name, "HTA"], costs[name, "msgspec"]
        found += [
            Target(f"{name}: CPU over HTA's", ours[name].cpu_s / peer.cpu_s, 0.2),
            Target(f"{name}: memory over HTA's", ours[name].mib / peer.mib, 0.5),
            Target(f"{name}: CPU over msgspec's", ours[name].cpu_s / floor.cpu_s, 2.5),
        ]
    return [
        *found,
        Target("tenfold: CPU over whole's", ours["tenfold"].cpu_s / ours["whole"].cpu_s, 12),
        Target("tenfold: GiB", ours["tenfold"].mib / 1024, 1.5),
        Target("8 ranks: readers at once", ours["8-ranks"].processes - 1, 2, at_least=True),
        Target("8 ranks: memory over 4 ranks'", ours["8-ranks"].mib / ours["4-ranks"].mib, 1.1),
        Target("two 1 GB logs: wall s", ours["large-logs"].wall_s, 20),
        Target("two 1 GB logs: MiB", ours["large-logs"].mib, 300),
        Target("a million allocator events: wall s", ours["snapshot.pickle"].wall_s, 10),
        Target("two small logs: wall s", ours["small-logs"].wall_s, 1),
        Target("--help: wall s", ours["--help"].wall_s, 0.3),
    ]


if __name__ == "__main__":
    sys.exit(main())
