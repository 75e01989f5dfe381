"""Makes the files that speed.py times: two real traces, and larger inputs grown from them.

`whole` is three steps of the latency case's arms v1 and v2 in the `cpu` world, with Python stacks
and no GPU events. `one-step` is the first step of each, and `tenfold` all three ten times over.
`4-ranks` and `8-ranks` are copies of `one-step`. `small-logs` are the two runs' logs, and
`large-logs` renumber one iteration line of each to fill 1 GB. `snapshot.pickle` is synthetic, with
a million events of 30 frames each. Nothing is compressed.
"""

import gzip
import json
import pickle
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

ARMS = {"a": "v1", "b": "v2"}
RANK_COUNTS = (4, 8)
LOG_BYTES = 10**9
SNAPSHOT_EVENTS = 10**6

_PREEMPTED = "stepdiff_preempted_ns"
_TIME = re.compile(rb'(?<="ts": )([\d.]+)')
_MARKER = re.compile(rb"(?<=ProfilerStep#)\d+")


class _Span(msgspec.Struct):
    ph: str = ""
    name: str = ""
    ts: float = 0.0
    dur: float = 0.0


def make_inputs(work: Path) -> None:
    """Fills work/INPUT/a and work/INPUT/b for each input."""
    for side, arm in ARMS.items():
        run = _profile(arm, work)

        def file(input_name: str, name: str, side: str = side) -> Path:
            (work / input_name / side).mkdir(parents=True, exist_ok=True)
            return work / input_name / side / name

        whole = gzip.decompress(next(run.glob("trace.*")).read_bytes())
        file("whole", "trace.json").write_bytes(whole)
        header, events = _split(whole)
        preempted_ns = header.pop(_PREEMPTED, 0)  # of all the steps, so not of one
        with file("tenfold", "trace.json").open("wb") as target:
            tenfold = header | {_PREEMPTED: 10 * preempted_ns}
            target.writelines(_document(tenfold, _repeated(events, 10)))
        one_step = [b",".join(_first_step(events))]
        file("one-step", "trace.json").write_bytes(b"".join(_document(header, iter(one_step))))
        for ranks in RANK_COUNTS:
            for rank in range(ranks):
                ranked = header | {"distributedInfo": {"rank": rank}}
                with file(f"{ranks}-ranks", f"trace.rank{rank}.json").open("wb") as target:
                    target.writelines(_document(ranked, iter(one_step)))
        log = next(run.glob("train.log*"))
        small = file("small-logs", log.name)
        shutil.copyfile(log, small)
        _grow_log(small, file("large-logs", "train.log"))
    _write_snapshot(work / "snapshot.pickle")


def _profile(arm: str, work: Path) -> Path:
    command = [sys.executable, "-m", "stepdiff", "run", "latency", "--json", "--world", "cpu"]
    command += ["--setting", "cpu", "--purpose", "profile", "--arm", arm]
    printed = subprocess.check_output([*command, "--data", work / "runs"])
    (run,) = json.loads(printed)["runs"]
    if run["status"] != "ok":
        sys.exit(f"the profile of {arm} failed: see {run['folder']}")
    return Path(run["folder"])


def _split(trace: bytes) -> tuple[dict, list[msgspec.Raw]]:
    """Events stay as torch wrote them, spaces and all."""
    parts = msgspec.json.decode(trace, type=dict[str, msgspec.Raw])
    events = msgspec.json.decode(parts.pop("traceEvents"), type=list[msgspec.Raw])
    return {key: msgspec.json.decode(value) for key, value in parts.items()}, events


def _document(header: dict, runs_of_events: Iterator[bytes]) -> Iterator[bytes]:
    yield json.dumps(header).encode()[:-1] + b',\n"traceEvents": [' + next(runs_of_events)
    for events in runs_of_events:
        yield b","
        yield events
    yield b"]}"


def _first_step(events: list[msgspec.Raw]) -> list[msgspec.Raw]:
    spans = [msgspec.json.decode(event, type=_Span) for event in events]
    step = min((s for s in spans if s.name.startswith("ProfilerStep")), key=lambda s: s.ts)
    return [
        event
        for event, span in zip(events, spans, strict=True)
        if span.ph == "M" or step.ts - span.dur <= span.ts < step.ts + step.dur
    ]


def _repeated(events: list[msgspec.Raw], times: int) -> Iterator[bytes]:
    """The same events again and again, later each time, with new step numbers."""
    parts = _TIME.split(b",".join(events))
    starts = [float(text) for text in parts[1::2]]
    period = max(starts) - min(starts) + 1000
    for turn in range(times):
        parts[1::2] = [b"%.3f" % (start + turn * period) for start in starts]
        yield _MARKER.sub(b"%d\\g<0>" % (turn + 1), b"".join(parts))


def _grow_log(small: Path, large: Path) -> None:
    """Nothing but iteration lines, each of which has to be parsed."""
    text = small.read_bytes()
    text = gzip.decompress(text) if small.suffix == ".gz" else text
    line = re.findall(rb".*elapsed time per iteration.*\n", text)[-1]
    before, after = re.split(rb"(?<=iteration) +\d+/ *\d+", line)
    total = LOG_BYTES // len(line) + 1
    with large.open("wb") as target:
        target.writelines(b"%b %8d/%8d%b" % (before, n + 1, total, after) for n in range(total))


def _write_snapshot(path: Path) -> None:
    """Synthetic, in torch's layout: each event has its own list of 30 shared frames."""
    frames = [{"filename": f"net/m{n}.py", "name": f"f{n}", "line": n} for n in range(500)]
    size, blocks = 2**21, 1000
    events = []
    while len(events) < SNAPSHOT_EVENTS:
        for actions in (("alloc",), ("free_requested", "free_completed")):
            events += [
                {"action": action, "addr": size * n, "size": size, "stream": 0}
                | {"time_us": len(events), "frames": frames[n % 470 : n % 470 + 30]}
                for n in range(blocks)
                for action in actions
            ]
    free = {"address": 0, "size": size * blocks, "requested_size": 0, "state": "inactive"}
    segment = {"device": 0, "address": 0, "total_size": size * blocks, "stream": 0}
    snapshot = {"segments": [segment | {"blocks": [free]}], "device_traces": [events]}
    path.write_bytes(pickle.dumps(snapshot))


if __name__ == "__main__":
    make_inputs(Path(sys.argv[1]))
