"""Notices ranks that were to have a GPU each, and had not."""

from msgspec.structs import replace

from stepdiff.records.run import Run
from stepdiff.records.wording import counted


def with_true_devices(run: Run, earlier: Run | None = None) -> Run:
    """Return the run, marked as shared if the probes of several ranks saw the same GPU.

    Ranks that died before they saw a GPU are taken to have been placed like those of the `earlier`
    run.
    """
    if run.where.devices != "each" or run.where.processes == 1:
        return run
    witness = run
    if earlier and earlier.ranks == run.ranks and not any(rank.device for rank in run.per_rank):
        witness = earlier
    devices = [rank.device for rank in witness.per_rank if rank.device]
    if (distinct := len(set(devices))) == len(devices):
        return run
    warning = (
        f"{len(devices)} ranks shared {counted(distinct, 'GPU')}, so their step times do"
        " not count. Each rank must take the device that LOCAL_RANK names."
    )
    return replace(
        run,
        devices="shared",
        hardware=replace(run.hardware, gpus=-(-distinct // run.nodes)),
        warnings=[*run.warnings, warning],
    )
