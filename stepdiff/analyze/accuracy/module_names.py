"""Works with the dotted names that `named_modules` gives. The model itself is called ""."""

from collections.abc import Iterable, Iterator

from stepdiff.records.recordings.fingerprints import Place

MOST_LISTED = 5


def parent_of(module: str) -> str:
    return module.rpartition(".")[0]


def ancestors(module: str) -> Iterator[str]:
    """Yield the names of the modules around this one, the nearest first."""
    while module:
        yield (module := parent_of(module))


def is_within(module: str, outer: str) -> bool:
    return not outer or module == outer or module.startswith(f"{outer}.")


def full_name(place: Place) -> str:
    """Return the name of a weight or a buffer, such as `layers.0.bias`."""
    return ".".join(filter(None, (place.call.module, place.slot)))


def listed(names: Iterable[str]) -> str:
    """Return the first few names as a list in a sentence."""
    quoted = [f"`{name}`" if name else "the model" for name in dict.fromkeys(names)]
    more = len(quoted) - MOST_LISTED
    return ", ".join(quoted[:MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
