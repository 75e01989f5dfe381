"""Decodes a Chrome trace a piece at a time, into one numpy column per field."""

import re
import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from typing import Protocol, TypeVar

import msgspec
import numpy as np
from msgspec import Struct, field

from stepdiff.records.recordings.trace import CallCosts

PIECE_BYTES = 2**17  # small enough to stay in the processor's cache
MAX_PIECE_BYTES = 64 * 2**20  # for one event, or all that stands before or after the events
MAX_EVENTS = 20_000_000
MAX_NAMES = 500_000
MAX_NAME_LENGTH = 2000  # the rest is dropped
MAX_SPAN_US = 1e13  # four months


class NotATrace(Exception):
    """The content is no usable trace. The caller adds the file's name to the message."""


class _Incomplete(NotATrace):
    """A piece of JSON is valid as far as it goes, but is cut at the wrong place."""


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
    world_size: int | None
    call_costs: CallCosts | None
    preempted_ns: int  # within the steps; only stepdiff's own profiles say
    device: str = ""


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
    world_size: int | None = None


class _Device(Struct):
    name: str | None = None


class _Document(Struct):
    events: list[_Event] = field(default_factory=list, name="traceEvents")
    distributed: _Distributed | None = field(default=None, name="distributedInfo")
    devices: list[_Device] | None = field(default=None, name="deviceProperties")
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
_Row = tuple[str, str | None, object, object]  # ph, cat, pid, tid


class _Columns:
    """Packs events into columns, which with decoding takes nearly all the time.

    An event's row (phase, category, process and thread) and its name become one number.
    """

    def __init__(self) -> None:
        number = count().__next__
        self.sorts: dict[_Row, dict[str | None, int]] = defaultdict(lambda: defaultdict(number))
        self.events = self.distinct = 0
        self._packed = {name: bytearray() for name in ("sort", "ts", "dur", "link")}

    def add(self, events: list[_Event]) -> None:
        if not events:
            return
        # Events come in long runs of one row, and comparing is cheaper than hashing.
        sorts, last = self.sorts, events[-1]
        ph, cat, pid, tid = row = last.ph, last.cat, last.pid, last.tid
        usual = sorts[row]
        sort = [
            usual[e.name] if e.cat == cat and e.tid == tid and e.ph == ph and e.pid == pid
            else sorts[e.ph, e.cat, e.pid, e.tid][e.name]
            for e in events
        ]  # fmt: skip
        link = [
            -1 if (args := e.args) is None
            else args.sequence if args.correlation == -1
            else args.correlation
            for e in events
        ]  # fmt: skip
        size = len(events)
        try:
            self._packed["sort"] += (numbers := struct.pack(f"{size}i", *sort))
            self._packed["ts"] += struct.pack(f"{size}d", *[e.ts for e in events])
            self._packed["dur"] += struct.pack(f"{size}d", *[e.dur for e in events])
            self._packed["link"] += struct.pack(f"{size}q", *link)
        except struct.error as error:
            raise NotATrace("corrupt: an id beyond 64 bits") from error
        self.events += size
        self.distinct = max(self.distinct, int(np.frombuffer(numbers, np.int32).max()) + 1)

    def take(self, name: str, dtype: type) -> np.ndarray:
        return np.frombuffer(self._packed.pop(name), dtype)


def decode_events(stream: Readable, head: bytes, has_over: Callable[[int], bool]) -> Events:
    """Decode all events. `head` is what has been read from the stream already.

    `has_over` counts a long trace's events ahead, which finds the limit far sooner than decoding.
    """
    columns = _Columns()
    job, costs, preempted_ns, is_too_long = _Distributed(), None, 0, None
    models: set[str] = set()
    for document in _documents(stream, head):
        job = document.distributed or job
        models |= {device.name[:80] for device in document.devices or () if device.name}
        costs = document.call_costs or costs
        preempted_ns = document.preempted_ns or preempted_ns
        columns.add(document.events)
        document.events.clear()  # while they are in the cache, which the next ones can then use
        if is_too_long is None and columns.events > MAX_EVENTS // 10:
            is_too_long = has_over(MAX_EVENTS)
        if is_too_long or columns.events > MAX_EVENTS:
            raise NotATrace(f"more than {MAX_EVENTS:,} events; profile fewer steps")
        if columns.distinct > MAX_NAMES:
            raise NotATrace(f"more than {MAX_NAMES:,} different names; profile fewer steps")
    sorts = sorted(
        (number, row, (name or "")[:MAX_NAME_LENGTH])
        for row, named in columns.sorts.items()
        for name, number in named.items()
    )
    sort = columns.take("sort", np.int32).astype(np.intp)
    kind = np.array([_kind(*row) for _, row, _ in sorts], np.int8)[sort]
    name = _numbers(text for _, _, text in sorts)[sort]
    thread = _numbers(row[2:] for _, row, _ in sorts)[sort]
    names = list(dict.fromkeys(text for _, _, text in sorts))
    start, end = _times(columns.take("ts", float), columns.take("dur", float), kind == Kind.OTHER)
    link = columns.take("link", np.int64)
    return Events(
        kind,
        name,
        thread,
        start,
        end,
        link,
        names,
        job.rank,
        job.world_size,
        costs,
        preempted_ns,
        ", ".join(sorted(models)),
    )


def _times(ts: np.ndarray, dur: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return starts and ends in nanoseconds, working in place on these largest columns."""
    if other.all():
        raise NotATrace("a trace with none of the PyTorch profiler's events")
    ts -= ts[other.argmin()]
    for column, least in ((ts, -MAX_SPAN_US), (dur, 0)):  # one that never ended can be negative
        column[other] = 0
        if not np.isfinite(column).all():
            raise NotATrace("corrupt: a time that is not a number")
        column.clip(least, MAX_SPAN_US, out=column)
        column *= 1000
        np.rint(column, out=column)
    start, end = ts.astype(np.int64), dur.astype(np.int64)
    end += start
    return start, end


def _kind(ph: str, category: str | None, pid: object, tid: object) -> Kind:
    if ph != "X":
        return Kind.OTHER
    if pid == "CUDA functions":  # where that same profiler drew each operator's time on the GPU
        return Kind.KERNEL
    return _KINDS.get((category or "").lower(), Kind.OTHER)


def _numbers(keys: Iterable[Hashable]) -> np.ndarray:
    """Number the keys in the order of their first appearance. Equal keys get equal numbers."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(key, len(seen)) for key in keys], np.int32)


def _documents(stream: Readable, text: bytes) -> Iterator[_Document]:
    """Yield the file as small documents: what precedes the events, runs of events, and the rest."""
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
    """Decode the whole events at the start of `text`, and return them with the rest.

    A cut inside a string or a nested list cannot decode, so any cut that does is right.
    """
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
