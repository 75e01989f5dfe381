"""Records when the runs in a folder were last reused.

After an edit is undone, the runs that count are not the newest, but those that were last asked for.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from stepdiff.records.stored import written_whole

_FILE = ".reused.json"


def last_reused(folder: Path) -> dict[str, str]:
    """Return the dates of the last reuse, in ISO 8601, by `Run.reuse_key`."""
    try:
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=dict[str, str])
    except (OSError, msgspec.DecodeError):
        return {}


def note_reuse(folder: Path, kinds: Iterable[str]) -> None:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    dates = last_reused(folder) | dict.fromkeys(kinds, now)
    with written_whole(folder / _FILE) as unfinished:
        unfinished.write_bytes(msgspec.json.encode(dates))
