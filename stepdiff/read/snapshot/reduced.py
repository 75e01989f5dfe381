"""The reduced snapshot that data/ keeps: the Snapshot record itself, as a gzipped plain pickle."""

import gzip
import io
import pickle
from typing import Any

import msgspec

from stepdiff.records.snapshot import Snapshot

KEY = "reduced_snapshot"
FORMAT = 1


def is_reduced(raw: dict[str, Any]) -> bool:
    return KEY in raw


def pack(snapshot: Snapshot) -> bytes:
    # JSON inside, because pickle's own bytes depend on which objects happen to be shared.
    text = msgspec.json.encode(snapshot).decode()
    pieces = [text[start : start + 2**16] for start in range(0, len(text), 2**16)]
    plain = pickle.dumps({"segments": [], KEY: FORMAT, "json": pieces}, protocol=4)
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as stream:
        stream.write(plain)
    return packed.getvalue()


def unpack(raw: dict[str, Any]) -> Snapshot:
    if raw[KEY] != FORMAT:
        raise ValueError("its reduced form needs a newer stepdiff")
    pieces = raw["json"]
    if len(set(map(id, pieces))) < len(pieces):  # a pickle can repeat a string at no cost
        raise ValueError("it repeats itself")
    return msgspec.json.decode("".join(pieces), type=Snapshot)
