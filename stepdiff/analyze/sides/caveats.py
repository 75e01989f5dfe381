"""What makes a comparison doubtful, whatever it asks: unlike sides, and faults in their runs."""

from collections.abc import Iterator

import numpy as np

from stepdiff.analyze.accuracy.difference import faults_in_words, grad_norm_faults, log_interval
from stepdiff.analyze.question import Caveat
from stepdiff.analyze.settings.difference import same_value, setting
from stepdiff.analyze.sides.series import Series
from stepdiff.analyze.sides.side import Side
from stepdiff.analyze.status.question import how_far
from stepdiff.analyze.time.difference import timed
from stepdiff.megatron_facts.flags import MUST_MATCH, SLOWS_STEPS
from stepdiff.megatron_facts.logs.endings import CRASH
from stepdiff.read.log import why_no_readings
from stepdiff.records.launch import Value
from stepdiff.records.questions import FLOOR
from stepdiff.records.recordings.run_warnings import warnings_by_kind

FEW_STEPS = 5
DRIFT_BEYOND = 0.05
_DRIFTS = "step time drifts within a run"


def unlike_work(a: Side, b: Side) -> Iterator[tuple[str, Value, Value]]:
    """Yield the settings that differ, of those that decide the work and the machine."""
    named = set()
    for name, words in (MUST_MATCH | {"traced_gpu": MUST_MATCH["gpu"]}).items():
        x, y = setting(a.settings, name), setting(b.settings, name)
        if x is not None and y is not None and not same_value(x, y) and words not in named:
            named.add(words)
            yield words, x, y


def unlike_sides(a: Side, b: Side) -> Iterator[str]:
    for words, x, y in unlike_work(a, b):
        yield f"The {words} differs: {x} in {a.name}, {y} in {b.name}."
    seeds = [setting(side.settings, "seed") for side in (a, b)]
    if None not in seeds and not same_value(*seeds):
        yield "The seed differs, so the losses are not expected to agree."
    images = [setting(side.settings, "image") for side in (a, b)]
    if None not in images and images[0] != images[1]:
        yield "The container's image differs, and so may any library in it."
    trainers = [
        {one.log.trainer or "Megatron" for one in timed(s.series)} - {"pasted"} for s in (a, b)
    ]
    if all(trainers) and trainers[0] != trainers[1]:
        x, y = (", ".join(sorted(names)) for names in trainers)
        yield f"The logs are of different kinds, whose steps may not be alike: {x} and {y}."
    in_a, in_b = (next(filter(None, map(log_interval, side.series)), None) for side in (a, b))
    if in_a and in_b and in_a != in_b:
        yield (
            f"The log interval differs: {in_a} in {a.name}, {in_b} in {b.name}. Losses are means "
            "over it, so they were not compared."
        )
    has = {"trace": lambda side: side.trace_files, "snapshot": lambda side: side.snapshot_files}
    for kind, files in has.items():
        if bool(files(a)) != bool(files(b)):
            only = a if files(a) else b
            yield f"Only {only.name} has a {kind}; a ledger needs one on each side."


def about_each_side(a: Side, b: Side) -> Iterator[Caveat]:
    """Yield what is amiss in either side's runs. What both share is told once."""
    warnings = warnings_by_kind(a.runs + b.runs)

    def about(side: Side) -> dict[Caveat, None]:
        warned = (warnings[kind].rstrip(".") for kind in warnings_by_kind(side.runs))
        found = (*side.notes, *warned, *_about_side(side))
        return dict.fromkeys(one if isinstance(one, Caveat) else Caveat(one) for one in found)

    of_a, of_b = about(a), about(b)
    whose = {
        f"{a.name} and {b.name}": [one for one in of_a if one in of_b],
        a.name: [one for one in of_a if one not in of_b],
    }
    for name, found in (*whose.items(), (b.name, [one for one in of_b if one not in of_a])):
        for one in found:
            public = one.public and f"{name}: {one.public}."
            yield one._replace(text=f"{name}: {one.text}.", public=public)


def _about_side(side: Side) -> Iterator[Caveat | str]:
    for series in side.series:
        yield from _about_run(series)
    yield from _about_mixture(side)
    for launch in side.launches[:1]:
        if launch.unresolved:
            yield f"the launch script depends on {', '.join(launch.unresolved)}, not set in it"
        yield from (f"the launch script: {note}" for note in launch.notes)


def _about_mixture(side: Side) -> Iterator[Caveat | str]:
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
        if run.purpose in FLOOR or run.where.is_dry:  # the other runs, or the verdict, say so
            continue
        if run.purpose != "timing":
            yield _routine(f"a {run.purpose} run gives no step times, because recording slows it")
        elif not run.where.valid_for("time"):
            yield _routine(
                f"ranks of the {run.world} world wait for one device, so it gives no step times"
            )


def _about_run(series: Series) -> Iterator[Caveat | str]:
    log, run = series.log, series.run
    yield from log.notes
    if run and not run.ok:
        reason = run.error[:200]
        failed = f"a run failed and was left out ({run.status}"
        yield Caveat(f"{failed}: {reason})" if reason else f"{failed})", public=f"{failed})")
        return
    if run:
        if run.where.ratios_only:
            how = "scaled down with no GPU" if run.scale == "reduced" else "with no GPU"
            yield _routine(f"it ran {how}, so only the ratios of times and bytes count")
        elif run.where.peers == "fake" and len(series.step_ms):
            yield _routine("its times are host time, one rank: the other ranks were fake")
    elif not (log.has_readings or log.crashed):
        yield f"a log has {why_no_readings(log).rstrip('.')}"
    elif not (len(log.iteration) or log.oom or log.crashed):
        yield "a log has no iteration lines: the last rank prints them, on the last node"
    for text in about_log(series):
        yield _routine(text) if text.startswith(_DRIFTS) else text
    if 0 < len(series.step_ms) < FEW_STEPS and not series.start_up_only:
        yield f"a run has only {len(series.step_ms)} timed line(s)"


def about_log(series: Series) -> Iterator[str]:
    """Yield what is amiss in one run, whatever it is compared with."""
    log = series.log
    if log.oom:
        yield "a run ran out of memory (OOM), so its true peak is above any that it printed"
    elif log.crashed and not series.run:
        yield f"a run {(log.death or CRASH).words}{how_far(log)}"
    if log.skipped_steps:
        yield f"a run skipped {log.skipped_steps} step(s), which do less work and were not timed"
    for flag in SLOWS_STEPS:
        if log.arguments.get(flag) == "True":
            yield f"a run had --{flag.replace('_', '-')}, and the steps it slows were not timed"
    if nans := nan_steps(series):
        yield f"a run has {nans} step(s) with a NaN or infinite loss"
    if (series.grad_norm > 0).any() and (faults := grad_norm_faults(series)):
        yield f"a run's grad norm {faults_in_words(faults)}"
    if restarts := [start for start in log.starts if start > log.iteration[0]]:
        yield (
            f"a log restarts at iteration {restarts[0]}, and the later readings are used. "
            "If it holds two runs, split it"
        )
    if len(series.step_ms):
        yield from _about_steps(series)


def _routine(text: str) -> Caveat:
    return Caveat(text, routine=True)


def nan_steps(series: Series) -> int:
    """Count the steps with a NaN loss.

    Megatron leaves such a loss out of its line. But a skipped step has no loss either, some logs
    never print one, and other trainers leave it out for reasons of their own.
    """
    if series.log.trainer:
        return series.log.nan_steps
    missing = int((~np.isfinite(series.loss)).sum())
    unexplained = missing - series.log.skipped_steps if missing < len(series.loss) else 0
    return series.log.nan_steps or max(unexplained, 0)


def _about_steps(series: Series) -> Iterator[str]:
    steps = series.step_ms
    if series.start_up_only:
        yield "a log has only its first line, whose time includes start-up"
    if third := len(steps) // 3 if len(steps) >= 9 else 0:
        drift = np.median(steps[-third:]) / np.median(steps[:third]) - 1
        if abs(drift) > DRIFT_BEYOND:
            yield (
                f"{_DRIFTS}: its last third is over {DRIFT_BEYOND:.0%} "
                f"{'slower' if drift > 0 else 'faster'} than its first"
            )
