"""Decodes a Chrome trace a piece at a time, into one numpy column per field."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from typing import Protocol, TypeVar

import msgspec
import numpy as np
from msgspec import Struct, field

from stepdiff.records.trace import CallCosts

PIECE_BYTES = 2**17  # small enough to stay in the processor's cache
MAX_PIECE_BYTES = 64 * 2**20  # for one event, or all that stands before or after the events
MAX_EVENTS = 20_000_000
MAX_NAMES = 500_000
MAX_NAME_LENGTH = 2000  # the rest is dropped
MAX_SPAN_US = 1e13  # four months


class NotATrace(Exception):
    """Says what is wrong with the content; the caller knows the file's name."""


class _Incomplete(NotATrace):
    """Sound as far as it goes, but it ends before or after its JSON value does."""


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Kind(IntEnum):
    PYTHON = 0
    OPERATOR = 1
    ANNOTATION = 2
    RUNTIME = 3
    KERNEL = 4
    COPY = 5
    OTHER = 6


_KINDS = {
    "python_function": Kind.PYTHON,
    "user_annotation": Kind.ANNOTATION,
    "kernel": Kind.KERNEL,
    # The autograd profiler of torch 1.x gave its operators no category.
    **dict.fromkeys(("cpu_op", "operator", ""), Kind.OPERATOR),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime"), Kind.RUNTIME),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "memcpy", "memset"), Kind.COPY),
}


@dataclass
class Events:
    """One entry for each event. Times are nanoseconds from the file's first event."""

    kind: np.ndarray
    name: np.ndarray  # into `names`
    thread: np.ndarray
    start: np.ndarray
    end: np.ndarray
    link: np.ndarray  # a launch's or kernel's correlation, an operator's sequence number, or -1
    names: list[str]
    rank: int | None
    call_costs: CallCosts | None
    preempted_ns: int  # within the steps; only stepdiff's own profiles say


class _Args(Struct, gc=False):
    correlation: int = -1
    sequence: int = field(default=-1, name="Sequence number")


class _Event(Struct, gc=False):
    ph: str = ""
    cat: str | None = ""
    name: str | None = ""
    pid: int | str | None = 0
    tid: int | str | None = 0
    ts: float = 0.0
    dur: float = 0.0
    args: _Args | None = None


class _Distributed(Struct):
    rank: int | None = None


class _Document(Struct):
    events: list[_Event] = field(default_factory=list, name="traceEvents")
    distributed: _Distributed | None = field(default=None, name="distributedInfo")
    call_costs: CallCosts | None = field(default=None, name="stepdiff_call_costs")
    preempted_ns: int = field(default=0, name="stepdiff_preempted_ns")


_OPENING = re.compile(rb'^\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*\{")
_WRONG_END = re.compile("truncated|trailing characters")  # in msgspec's words
# Kineto has written each of these, and none is JSON.
_NOT_A_VALUE = re.compile(rb'(":\s*)(?:-?(?:inf|nan|Infinity|NaN)\s*)?(?=[,}])')
_STRAY_BACKSLASH = re.compile(rb'(\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4})|\\')
_CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)
_Decoded = TypeVar("_Decoded")
_Sort = tuple[str, str | None, str | None, object, object]  # ph, cat, name, pid, tid


def decode_events(stream: Readable, head: bytes = b"") -> Events:
    """`head` is what has been read from the stream already."""
    sorts: dict[_Sort, int] = defaultdict(count().__next__)
    pieces = []
    rank, costs, preempted_ns, total = None, None, 0, 0
    for document in _documents(stream, head):
        rank = document.distributed.rank if document.distributed else rank
        costs = document.call_costs or costs
        preempted_ns = document.preempted_ns or preempted_ns
        if (total := total + len(document.events)) > MAX_EVENTS:
            raise NotATrace(f"more than {MAX_EVENTS:,} events; profile fewer steps")
        pieces.append(_columns(document.events, sorts))
        if len(sorts) > MAX_NAMES:
            raise NotATrace(f"more than {MAX_NAMES:,} different names; profile fewer steps")
    sort, ts, dur, link = map(np.concatenate, zip(*pieces, strict=True))
    del pieces
    texts = [(name or "")[:MAX_NAME_LENGTH] for _, _, name, _, _ in sorts]
    names = list(dict.fromkeys(texts))
    kind = np.array([_kind(*key) for key in sorts], np.int8)[sort]
    name = _numbers(texts)[sort]
    thread = _numbers(key[3:] for key in sorts)[sort]
    known = kind != Kind.OTHER
    if not known.any():
        raise NotATrace("a trace with none of the PyTorch profiler's events")
    start = np.where(known, ts - ts[known][0], 0.0)
    dur = np.where(known, np.maximum(dur, 0.0), 0.0)  # an event that never ended can be negative
    if not (np.isfinite(start).all() and np.isfinite(dur).all()):
        raise NotATrace("corrupt: a time that is not a number")
    start_ns = np.rint(start.clip(-MAX_SPAN_US, MAX_SPAN_US) * 1000).astype(np.int64)
    end_ns = start_ns + np.rint(dur.clip(max=MAX_SPAN_US) * 1000).astype(np.int64)
    return Events(kind, name, thread, start_ns, end_ns, link, names, rank, costs, preempted_ns)


def _columns(events: list[_Event], sorts: dict[_Sort, int]) -> tuple[np.ndarray, ...]:
    """Nearly all the time goes here and to decoding, so each event's text is looked up once."""
    size = len(events)
    sort = [sorts[e.ph, e.cat, e.name, e.pid, e.tid] for e in events]
    link = [
        -1 if (args := e.args) is None
        else args.sequence if args.correlation == -1
        else args.correlation
        for e in events
    ]  # fmt: skip
    try:
        return (
            np.fromiter(sort, np.int32, size),
            np.fromiter([e.ts for e in events], np.float64, size),
            np.fromiter([e.dur for e in events], np.float64, size),
            np.fromiter(link, np.int64, size),
        )
    except OverflowError as error:
        raise NotATrace("corrupt: an id beyond 64 bits") from error


def _kind(ph: str, category: str | None, name: object, pid: object, tid: object) -> Kind:
    if ph != "X":
        return Kind.OTHER
    if pid == "CUDA functions":  # where that same profiler drew each operator's time on the GPU
        return Kind.KERNEL
    return _KINDS.get((category or "").lower(), Kind.OTHER)


def _numbers(keys: Iterable[Hashable]) -> np.ndarray:
    """Equal keys get equal numbers, in the order of their first appearance."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(key, len(seen)) for key in keys], np.int32)


def _documents(stream: Readable, text: bytes) -> Iterator[_Document]:
    """The file as small documents: what precedes the events, runs of events, and the rest."""
    while not (opening := _OPENING.search(text)):
        text, more = _read_more(stream, text)
        if not more:
            raise NotATrace("no traceEvents in it")
    bare_list = b"traceEvents" not in opening[0]
    if not bare_list:
        yield _decode(text[: opening.end()] + b"]}", _Document)
    text, more = text[opening.end() :], True
    while more:
        events, text = _leading_events(text)
        yield _Document(events)
        text, more = _read_more(stream, text)
    if bare_list:  # its writer could leave a comma before the bracket
        text = re.sub(rb",\s*\]$", b"]", text.rstrip()) + b"}"
    yield _decode(b'{"traceEvents":[' + text, _Document)


def _read_more(stream: Readable, text: bytes) -> tuple[bytes, bool]:
    if len(text) > MAX_PIECE_BYTES:
        raise NotATrace(f"corrupt: no whole event in {MAX_PIECE_BYTES // 2**20} MiB")
    # Doubling keeps the retries linear when no cut is found.
    piece = stream.read(max(PIECE_BYTES, len(text)))
    return text + piece, bool(piece)


def _leading_events(text: bytes) -> tuple[list[_Event], bytes]:
    """Cut between two events. A cut inside a string or a nested list cannot decode, so any
    cut that does is right."""
    for reach in (2**11, 2**14, 2**17, len(text) // 2, len(text)):
        if cut := _BETWEEN_OBJECTS.search(text, max(len(text) - reach, 0)):
            try:
                events = _decode(b"[%b]" % text[: cut.start() + 1], list[_Event])
            except _Incomplete:
                continue
            return events, text[cut.end() - 1 :]
    return [], text


def _decode(text: bytes, shape: type[_Decoded]) -> _Decoded:
    try:
        try:
            return msgspec.json.decode(text, type=shape, strict=False)
        except (msgspec.DecodeError, UnicodeError) as error:
            if _WRONG_END.search(str(error)):
                raise
            return msgspec.json.decode(_mended(text), type=shape, strict=False)
    except RecursionError as error:
        raise NotATrace("nested too deeply to be a trace") from error
    except (msgspec.DecodeError, UnicodeError) as error:
        # Events are grouped by kind, so the first part of a trace is not a shorter trace.
        cause = re.sub(r" \(byte \d+\)| - at .*", "", str(error))
        refusal = _Incomplete if _WRONG_END.search(cause) else NotATrace
        raise refusal(f"cut off or corrupt ({cause}); export or copy it again") from error


def _mended(text: bytes) -> bytes:
    text = text.decode(errors="replace").encode().translate(_CONTROLS_TO_SPACES)
    text = _STRAY_BACKSLASH.sub(lambda match: match[1] or b"/", text)
    return _NOT_A_VALUE.sub(rb"\1null", text)
