"""Writes training logs as Megatron prints them, from made-up numbers."""

import json
import random
from datetime import datetime, timedelta

BEGINS = "[before the start of training step] datetime: 2026-05-08 16:41:24 \n"


def iteration_line(iteration, ms=100.0, loss=10.0, norm=1.5, stamp="", batch=64, skipped=0, nans=0):
    return (
        f"{stamp and f' [{stamp}]'} iteration {iteration:8d}/{1000:8d} |"
        f" consumed samples: {iteration * batch:12d} |"
        f" elapsed time per iteration (ms): {ms:.1f} |"
        f" learning rate: 3.000000E-04 | global batch size: {batch:5d} |"
        + ("" if loss is None else f" lm loss: {loss:.6E} |")
        + " load_balancing_loss: 1.100000E+00 | loss scale: 1.0 |"
        + ("" if norm is None else f" grad norm: {norm:.3f} |")
        + f" number of skipped iterations: {skipped:3d} | number of nan iterations: {nans:3d} |\n"
    )


def memory_line(iteration, peak_mib, rank=0, held=None, reserved=None):
    held, reserved = held or peak_mib / 2, reserved or peak_mib + 100
    return (
        f"[Rank {rank}] (after {iteration} iterations) memory (MB) | allocated: {held:.2f}"
        f" | max allocated: {peak_mib:.2f} | reserved: {reserved:.2f}"
        f" | max reserved: {reserved:.2f}\n"
    )


def argument_list(**arguments):
    rows = [f"  {name} {'.' * (48 - len(name))} {value}\n" for name, value in arguments.items()]
    return (
        f"{'-' * 24} arguments {'-' * 24}\n{''.join(rows)}{'-' * 20} end of arguments {'-' * 20}\n"
    )


def training_log(ms=100.0, steps=12, seed=0, peaks=(), averaged=False, batch=64, **arguments):
    """Step 1 takes 5 s. With `averaged`, line 2 is the mean of steps 1 and 2, as in 0.16."""
    jitter = random.Random(seed)
    times = [5000.0] + [ms * jitter.uniform(0.995, 1.005) for _ in range(steps - 1)]
    losses = [11 - step / 10 for step in range(steps)]
    clock = datetime(2026, 5, 8, 16, 41, 24, 1)
    lines = [argument_list(**arguments)] * bool(arguments) + [BEGINS]
    for index, (time, loss) in enumerate(zip(times, losses, strict=True)):
        clock += timedelta(milliseconds=time)
        if averaged and index == 1:
            time, loss = sum(times[:2]) / 2, sum(losses[:2]) / 2
        stamp = clock.isoformat(" ", "microseconds" if averaged else "seconds")
        lines.append(iteration_line(index + 1, time, loss, stamp=stamp, batch=batch))
        lines += [memory_line(index + 1, peak) for peak in peaks[index : index + 1]]
    return "".join(lines)


def steps_log(steps=40, ms=100.0, planned=0, first=1, every=1, seed=0, after="", **fields):
    """`ms`, `after` and the line's `fields` may be functions of the iteration. By default the run
    reaches its last iteration."""
    jitter, lines, last = random.Random(seed), [BEGINS], first + steps - 1
    for at in range(first + every - 1, last + 1, every):
        given = {"ms": ms, "after": after, **fields}
        values = {name: value(at) if callable(value) else value for name, value in given.items()}
        values["ms"] *= jitter.uniform(0.998, 1.002) * (1 if lines[1:] else 30)
        text = values.pop("after")
        line = iteration_line(at, **values).replace(f"/{1000:8d}", f"/{planned or last:8d}")
        lines.append(line + text)
    return "".join(lines)


def write_side(folder, runs=3, head="", tail="", **options):
    for seed in range(runs):
        write(folder / f"run{seed}.log", head + steps_log(seed=seed, **options) + tail)
    return folder


def warned(result, *words):
    return any(all(word in warning for word in words) for warning in result["warnings"])


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_runs(folder, times, **options):
    for index, ms in enumerate(times):
        write(folder / f"run{index}.log", training_log(ms, seed=index, **options))
    return folder


def write_run_folder(folder, log, **fields):
    run = {"format": 1, "case": "toy", "arm": folder.parent.name, "role": "baseline"}
    run |= {"purpose": "timing", "world": "node", "round": 1, "status": "ok", **fields}
    write(folder / "run.json", json.dumps(run))
    write(folder / "train.log", log)
    return folder
