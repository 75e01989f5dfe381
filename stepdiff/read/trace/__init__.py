"""Reads a PyTorch profiler trace, whole or reduced."""

import codecs
import functools
import gzip
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from stepdiff.read.files import open_binary, read_head
from stepdiff.read.trace.events import NotATrace, decode_events
from stepdiff.read.trace.names import is_communication
from stepdiff.read.trace.summary import summarise
from stepdiff.records.errors import InputError
from stepdiff.records.recordings.trace import FORMAT, PHASES, Trace
from stepdiff.records.upgrade import Json, upgraded_trace

REDUCED_KEY = b'"stepdiff_trace"'
MAX_REDUCED_BYTES = 64 * 2**20
MAX_READERS = 4  # each holds one trace's events, so this bounds the memory too
_COUNTED_BYTES, _ONE_PIECE_IN, _FAR_FEWER = 2**20, 16, 0.8
_WRONG_SHAPE = (ValueError, LookupError, TypeError, ArithmeticError, RecursionError)


def read_trace(path: Path) -> Trace:
    try:
        with _open_utf8(path) as stream:
            head = stream.read(256).removeprefix(codecs.BOM_UTF8)
            if head.lstrip(b"{ \t\r\n").startswith(REDUCED_KEY):
                return _decode_reduced(head + stream.read(MAX_REDUCED_BYTES))
            events = decode_events(stream, head, functools.partial(_has_over, path))
        return summarise(events)
    except NotATrace as error:
        raise InputError(f"{path}: {error}") from error


def read_traces(paths: Sequence[Path]) -> list[Trace]:
    """Read traces, in parallel where that pays, and return them in the order given."""
    # Only a forked reader starts without importing numpy again, and only Linux forks safely.
    if len(paths) <= 2 or sys.platform != "linux":
        return [read_trace(path) for path in paths]
    import multiprocessing  # slow to import, and most comparisons need neither
    from concurrent.futures import ProcessPoolExecutor

    readers = min(len(paths), len(os.sched_getaffinity(0)), MAX_READERS)
    pool = ProcessPoolExecutor(readers, multiprocessing.get_context("fork"))
    try:
        return list(pool.map(read_trace, paths))
    finally:
        pool.shutdown(cancel_futures=True)


def reduce_trace(source: Path, target: Path) -> None:
    """Keep all that the analysis uses, and nothing that names a machine, a user or a folder."""
    target.write_bytes(gzip.compress(msgspec.json.encode(read_trace(source)), mtime=0))


@contextmanager
def _open_utf8(path: Path) -> Iterator[BinaryIO | codecs.StreamRecoder]:
    encoding = json.detect_encoding(read_head(path, 4))
    with open_binary(path) as stream:
        is_utf8 = encoding.startswith("utf-8")
        yield stream if is_utf8 else codecs.EncodedFile(stream, "utf-8", encoding, "replace")


def _has_over(path: Path, events: int) -> bool:
    """Count the events, unless a sample shows that they are far fewer. That saves a fifth."""
    with _open_utf8(path) as stream:

        def counts(skipping: int = 0) -> Iterator[int]:
            while piece := stream.read(_COUNTED_BYTES):
                yield piece.count(b'"ph"')
                if skipping:
                    stream.seek(skipping * _COUNTED_BYTES, os.SEEK_CUR)

        if stream.seekable():
            if _ONE_PIECE_IN * sum(counts(_ONE_PIECE_IN - 1)) < _FAR_FEWER * events:
                return False
            stream.seek(0)
        return sum(counts()) > events


def _decode_reduced(text: bytes) -> Trace:
    try:
        trace = _decode_or_upgrade(text)
        if trace.stepdiff_trace > FORMAT:
            raise NotATrace(f"format {trace.stepdiff_trace} needs a newer stepdiff")
        if _columns_agree(trace):
            return trace
        cause = "its columns do not agree"
    except (*_WRONG_SHAPE, msgspec.DecodeError) as error:
        cause = str(error)
    raise NotATrace(f"a reduced trace that is cut off or corrupt ({cause})")


def _decode_or_upgrade(text: bytes) -> Trace:
    with suppress(msgspec.ValidationError):  # decoding straight into the record is much faster
        return msgspec.json.decode(text, type=Trace)
    stored = msgspec.json.decode(text, type=Json)
    return msgspec.convert(upgraded_trace(stored, is_communication), Trace)


def _columns_agree(trace: Trace) -> bool:
    *columns, calls = msgspec.structs.astuple(trace.tree)
    tree = np.array([*columns, *msgspec.structs.astuple(calls)], np.int64)
    launches = np.array(msgspec.structs.astuple(trace.launches), np.int64)
    collectives = np.array(msgspec.structs.astuple(trace.transfers), np.int64)
    size = len(trace.tree.parent)
    limits = (
        (trace.tree.parent, np.arange(size).clip(min=1)),
        (trace.tree.name, len(trace.names)),
        (trace.tree.phase, len(PHASES)),
        (trace.launches.node, size),
        (trace.transfers.node, size),
        (trace.launches.name, len(trace.kernel_names)),
    )
    return (
        size > 0
        and len(trace.mean_host_us) == size
        and all(len(step) == trace.sites for step in trace.steps_host_us)
        and trace.counted_steps > 0
        and trace.step_us > 0
        and trace.tree.name[0] < trace.sites <= len(trace.names)
        and all((table >= 0).all() for table in (tree, launches, collectives))
        and all((np.array(column) < limit).all() for column, limit in limits)
    )
