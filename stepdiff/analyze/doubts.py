"""What makes a comparison doubtful, and how to collect what it lacks."""

from collections.abc import Iterator

import numpy as np

from stepdiff.analyze.accuracy.difference import log_interval
from stepdiff.analyze.config import same_value, setting
from stepdiff.analyze.memory.difference import SAME_MEMORY_WITHIN, MemoryDifference
from stepdiff.analyze.series import Series
from stepdiff.analyze.side import Side
from stepdiff.analyze.time.difference import SINGLE_RUN_BEYOND, TimeDifference, timed
from stepdiff.megatron_facts.flags import MUST_MATCH
from stepdiff.read.log import why_no_readings
from stepdiff.records.secrets import redact_text, secrets_in_args

FEW_STEPS = 5
DRIFT_BEYOND = 0.05


def doubts(
    a: Side, b: Side, time: TimeDifference | None, memory: MemoryDifference | None
) -> list[str]:
    found = [*_unlike_sides(a, b), *_about_time(a, b, time), *_about_memory(a, b, memory)]
    of_a, of_b = (list(dict.fromkeys(_about_side(side))) for side in (a, b))
    found += [f"A and B: {doubt}." for doubt in of_a if doubt in of_b]
    found += [f"A: {doubt}." for doubt in of_a if doubt not in of_b]
    found += [f"B: {doubt}." for doubt in of_b if doubt not in of_a]
    return [redact_text(doubt) for doubt in found]


def what_to_collect(
    a: Side, b: Side, time: TimeDifference | None, memory: MemoryDifference | None
) -> list[str]:
    """In Megatron-LM's flags."""
    wanted = []
    if time is None:
        wanted.append("Step times: run with `--log-interval 1`, and keep the last node's output.")
    elif time.interval_ms is None or time.verdict == "unsure":
        wanted.append(
            "A firm verdict on time: five runs a side, taken in turn (A, B, B, A, ...) on one "
            "machine with `--log-interval 1 --train-iters 30`, each side's logs in a folder."
        )
    read_after = {line.iteration for line in (memory.a, memory.b) if line} if memory else set()
    if memory is None or 1 in read_after or len(read_after) > 1:
        wanted.append(
            "Memory, like for like: one run a side with `--log-interval 2 --train-iters 2`, and "
            "node 0's output. Every version then prints it after iteration 2."
        )
    if not (a.traces and b.traces) and time and time.verdict != "same":
        wanted.append(
            "Time by function: a separate run a side with `--profile --use-pytorch-profiler "
            "--profile-step-start 10 --profile-step-end 13 --profile-ranks 0 --tensorboard-dir DIR`"
            ", and `--pytorch-profiler-collect-callstack` where the version has it. "
            "Add the trace, but not that run's log."
        )
    bigger = memory and abs(memory.change) > SAME_MEMORY_WITHIN
    if not (a.snapshot and b.snapshot) and (bigger or any(s.log.oom for s in a.series + b.series)):
        wanted.append(
            "Memory by function: a separate run a side with `--record-memory-history "
            "--memory-snapshot-path snapshot.pickle --log-interval 1 --train-iters 3`. "
            "Add the snapshot, but not that run's log."
        )
    if not all({"given", "resolved"} & side.settings.keys() for side in (a, b)):
        wanted.append("Arguments: add node 0's whole output, or the launch script, to each side.")
    return wanted


def _unlike_sides(a: Side, b: Side) -> Iterator[str]:
    for name, words in MUST_MATCH.items():
        x, y = setting(a.settings, name), setting(b.settings, name)
        if x is not None and y is not None and not same_value(x, y):
            yield f"The {words} differs: {x} in A, {y} in B."
    seeds = [setting(side.settings, "seed") for side in (a, b)]
    if None not in seeds and not same_value(*seeds):
        yield "The seed differs, so the losses are not expected to agree."
    intervals = [
        next((n for one in side.series if (n := log_interval(one))), None) for side in (a, b)
    ]
    if None not in intervals and intervals[0] != intervals[1]:
        yield (
            f"The log interval differs: {intervals[0]} in A, {intervals[1]} in B. Losses are means "
            "over it, so they were not compared."
        )
    counts = {"trace": (len(a.traces), len(b.traces)), "snapshot": (a.snapshots, b.snapshots)}
    for kind, (in_a, in_b) in counts.items():
        if bool(in_a) != bool(in_b):
            yield f"Only {'A' if in_a else 'B'} has a {kind}; a ledger needs one on each side."


def _about_time(a: Side, b: Side, time: TimeDifference | None) -> Iterator[str]:
    runs_a, runs_b = timed(a.series), timed(b.series)
    if time is None:
        if runs_a or runs_b:
            yield f"{'B' if runs_a else 'A'} has no step times, so time was not compared."
        return
    if time.interval_ms is None:
        yield (
            f"One run on a side ({time.runs_a} of A, {time.runs_b} of B) gives no interval: only a "
            f"change in step time beyond {SINGLE_RUN_BEYOND:.0%} gets a verdict."
        )
    if all(series.run for series in runs_a + runs_b):
        rounds_a, rounds_b = ({s.run.round for s in side if s.run} for side in (runs_a, runs_b))
        if time.method == "welch" or not rounds_a & rounds_b:
            yield "The sides share no round, so a drift of the machine counts as a difference."
        elif left_out := len(rounds_a | rounds_b) - time.runs_a:
            yield f"{left_out} round(s) that only one side finished were left out."
    first_a, first_b = runs_a[0].timed_iteration, runs_b[0].timed_iteration
    if first_a[-1] < first_b[0] or first_b[-1] < first_a[0]:
        yield "The sides were timed at different iterations."


def _about_memory(a: Side, b: Side, memory: MemoryDifference | None) -> Iterator[str]:
    if not (memory and memory.a and memory.b):
        return
    x, y = memory.a, memory.b
    if x.iteration != y.iteration:
        yield (
            f"Memory was read at different iterations: {x.iteration} in A, {y.iteration} in B. "
            "The peak is never reset, and rises once optimizer state exists."
        )
    elif x.iteration == 1:
        yield (
            "Memory is compared after iteration 1, the last at which both sides print it. The "
            "usual peak, with optimizer state beside the activations, comes later."
        )
    ranks_a, ranks_b = ({m.rank or 0 for s in side.series for m in s.memory} for side in (a, b))
    if not ranks_a & ranks_b:
        yield f"Memory was read on different ranks: {x.rank or 0} in A, {y.rank or 0} in B."


def _about_side(side: Side) -> Iterator[str]:
    yield from side.notes
    for series in side.series:
        yield from _about_run(series)
    yield from _about_mixture(side)
    if side.snapshots > 1:
        yield f"of {side.snapshots} snapshots, the one with the highest peak is used"
    for launch in side.launches[:1]:
        if launch.unresolved:
            yield f"the launch script depends on {', '.join(launch.unresolved)}, not set in it"
        yield from (f"the launch script: {note}" for note in launch.notes)


def _about_mixture(side: Side) -> Iterator[str]:
    runs = side.runs
    kinds: dict[str, set[str]] = {
        "arms": {run.arm for run in runs if run.role != "control"},
        "worlds": {run.world for run in runs},
        "kinds of hardware": {run.hardware.name for run in runs},
        "global batch sizes": {
            size for one in timed(side.series) if (size := one.log.facts.get("global_batch_size"))
        },
    }
    for kind, names in kinds.items():
        if len(names) > 1:
            yield f"the folder mixes {len(names)} {kind} ({', '.join(sorted(names)[:4])})"
    for run in [] if timed(side.series) else runs:
        if run.purpose != "timing":
            yield f"a {run.purpose} run gives no step times, because recording slows it"
        elif not run.where.valid_for("time"):
            yield f"ranks of the {run.world} world wait for one device, so it gives no step times"


def _about_run(series: Series) -> Iterator[str]:
    log, run = series.log, series.run
    yield from log.notes
    if run and not run.ok:
        reason = redact_text(run.error, secrets_in_args(run.args))[:200]
        yield f"a run failed and was left out ({run.status}{': ' * bool(reason)}{reason})"
        return
    if run:
        if run.where.ratios_only:
            yield "it ran scaled down with no GPU, so only the ratios of times and bytes count"
        elif run.where.peers == "fake" and len(series.step_ms):
            yield "its times are host time, one rank: the other ranks were fake"
    elif not log.has_readings:
        yield f"a log has {why_no_readings(log).rstrip('.')}"
    elif not len(log.iteration) and not log.oom:
        yield "a log has no iteration lines: the last rank prints them, on the last node"
    if log.oom:
        yield "a run ran out of memory (OOM), so its true peak is above any that it printed"
    elif log.crashed:
        yield "a run crashed"
    if log.skipped_steps:
        yield f"a run skipped {log.skipped_steps} step(s), which do less work"
    if nans := log.nan_steps or _lines_without_loss(series) - log.skipped_steps:
        yield from [f"a run has {nans} step(s) with a NaN or infinite loss"] * (nans > 0)
    if restarts := [start for start in log.starts if start > log.iteration[0]]:
        yield (
            f"a log restarts at iteration {restarts[0]}, and the later readings are used. "
            "If it holds two runs, split it"
        )
    if len(series.step_ms):
        yield from _about_steps(series)


def _lines_without_loss(series: Series) -> int:
    missing = int(np.isnan(series.loss).sum())
    return missing if missing < len(series.loss) else 0


def _about_steps(series: Series) -> Iterator[str]:
    steps = series.step_ms
    if series.start_up_only:
        yield "a log has only its first line, whose time includes start-up"
    elif len(steps) < FEW_STEPS:
        yield f"a run has only {len(steps)} timed line(s)"
    if third := len(steps) // 3 if len(steps) >= 9 else 0:
        drift = np.median(steps[-third:]) / np.median(steps[:third]) - 1
        if abs(drift) > DRIFT_BEYOND:
            yield (
                f"step time drifts within a run: its last third is over {DRIFT_BEYOND:.0%} "
                f"{'slower' if drift > 0 else 'faster'} than its first"
            )
    for flag in ("profile", "record_memory_history"):
        if series.log.arguments.get(flag) == "True":
            yield f"a run was timed with --{flag.replace('_', '-')}, which slows its steps"
