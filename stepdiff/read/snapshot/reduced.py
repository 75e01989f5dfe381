"""The reduced snapshot that data/ keeps: the Snapshot record itself, as a gzipped plain pickle."""

import gzip
import pickle
from typing import Any

import msgspec

from stepdiff.records.recordings.snapshot import Snapshot

REDUCED_KEY = "reduced_snapshot"
FORMAT = 1


def pack(snapshot: Snapshot) -> bytes:
    # JSON inside, because pickle's own bytes depend on which objects happen to be shared.
    text = msgspec.json.encode(snapshot).decode()
    pieces = [text[start : start + 2**16] for start in range(0, len(text), 2**16)]
    plain = pickle.dumps({"segments": [], REDUCED_KEY: FORMAT, "json": pieces}, protocol=4)
    return gzip.compress(plain, mtime=0)


def unpack(raw: dict[str, Any]) -> Snapshot:
    if raw[REDUCED_KEY] != FORMAT:
        raise ValueError("its reduced form needs a newer stepdiff")
    pieces = raw["json"]
    if len(set(map(id, pieces))) < len(pieces):  # a pickle can repeat a string at no cost
        raise ValueError("it repeats itself")
    return msgspec.json.decode("".join(pieces), type=Snapshot)
