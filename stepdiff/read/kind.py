"""Tells a file's kind from its content, and says why a file of no known kind cannot serve."""

import re
from pathlib import Path
from typing import Literal

from stepdiff.read.files import BUFFER_BYTES, read_head
from stepdiff.read.log import scan_log, why_no_readings
from stepdiff.read.snapshot import read_snapshot
from stepdiff.read.text import decoded
from stepdiff.read.trace import read_trace
from stepdiff.records.errors import InputError, KindNotRead
from stepdiff.records.launch import LaunchScript
from stepdiff.records.log import Log
from stepdiff.records.snapshot import Snapshot
from stepdiff.records.trace import Trace

FileContent = Log | Trace | Snapshot | LaunchScript
Form = Literal["trace", "snapshot", "pickle", "text"]  # text is a log or a launch script

_TRACE = re.compile(
    r'\s*(\{.*"(traceEvents|stepdiff_trace|deviceProperties|distributedInfo)"\s*:|\[\s*\{[^\]]*"ph"\s*:)',
    re.DOTALL,
)
_NSIGHT = (
    "an Nsight Systems report, which stepdiff does not read. For a PyTorch trace, run with "
    "--profile --use-pytorch-profiler."
)
_FLAG = re.compile(r"(?:^|[\s\"'(])--[a-z]|\.py\s+\+*[\w.]+=|torchrun\s")
_SHELL_SUFFIXES = {".sh", ".bash", ".slurm", ".sbatch", ".sub"}


def read_file(path: Path) -> FileContent:
    form = form_of(path)
    if form != "text":
        return read_trace(path) if form == "trace" else read_snapshot(path)
    record = read_log_or_launch(path)
    if isinstance(record, Log) and not record.has_readings:
        raise InputError(f"{path}: {why_no_readings(record)}")
    return record


def form_of(path: Path) -> Form:
    head = read_head(path)
    if head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
        return "snapshot" if re.search(rb"segments|total_size|device_traces", head) else "pickle"
    text = decoded(head).replace("\0", "")
    if _TRACE.match(text):
        return "trace"
    if head.startswith(b"NVIDIA Tegra Profiler") or {".nsys-rep", ".qdrep"} & set(path.suffixes):
        raise KindNotRead(f"{path}: {_NSIGHT}")
    if head.startswith(b"SQLite format 3"):
        raise InputError(f"{path}: an SQLite database, perhaps exported from {_NSIGHT}")
    if head[257:262] == b"ustar":
        raise InputError(f"{path}: a tar archive. Unpack it, and give its folder.")
    if b"brain.Event" in head[:100]:
        raise InputError(f"{path}: TensorBoard events. Give the text that the run printed.")
    if not text.strip() and len(head) < BUFFER_BYTES:
        raise InputError(f"{path}: the file is empty")
    if len(re.findall(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]", text)) > 0.02 * len(text):
        raise InputError(f"{path}: binary data, not a log, trace, snapshot or launch script")
    return "text"


def read_log_or_launch(path: Path) -> Log | LaunchScript:
    """A log can echo its script, and a script can quote a log in a comment.

    Text that is neither comes back as a log with no readings.
    """
    head = read_head(path)
    text = decoded(head).lstrip()
    is_script = text.startswith("#!") or path.suffix in _SHELL_SUFFIXES
    log = scan_log(path)
    quotes_only = len(head) < BUFFER_BYTES and all(
        line.lstrip().startswith("#")
        for line in text.splitlines()
        if "|" in line and "iterat" in line
    )
    if log.tells_of_a_run:
        if not (is_script and quotes_only) or log.arguments:
            return log
    elif not (is_script or _FLAG.search(text)):
        return log

    from stepdiff.read.launch import read_launch  # logs need no shell parser

    try:
        return read_launch(path)
    except InputError:
        if is_script and not log.has_readings:
            raise
        return log
