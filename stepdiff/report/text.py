"""Words with their styles, for any format. No value is ever read as markup."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from stepdiff.records.recordings.site import Site
from stepdiff.records.secrets import redact

NOTHING = "\N{EN DASH}"
LONGEST_CODE = 300


class Span(NamedTuple):
    text: str
    code: bool = False
    strong: bool = False
    url: str = ""


class Text(tuple[Span, ...]):
    __slots__ = ()

    def __str__(self) -> str:
        return "".join(span.text for span in self)


def as_text(value: object) -> Text:
    if isinstance(value, Text):
        return value
    text = NOTHING if value is None else f"{value:.4g}" if type(value) is float else str(value)
    return Text([Span(text)] if text else [])


def words(template: str, *values: object) -> Text:
    """Fill each {} of the template with a value. Backticks in the template mark code."""
    first, *rest = map(_with_code, template.split("{}"))
    return joined([first, *(part for pair in zip(values, rest, strict=True) for part in pair)], "")


def joined(items: Iterable[object], between: str = ", ") -> Text:
    texts = filter(None, map(as_text, items))
    return Text([span for text in texts for span in (*as_text(between), *text)][bool(between) :])


def prose(text: str) -> Text:
    """Read a case's own words, in which backticks mark code and nothing else is markup."""
    return _with_code(" ".join(text.split()))


def _with_code(text: str) -> Text:
    parts = enumerate(re.split("`([^`]+)`", text))
    return Text(Span(part, code=bool(index % 2)) for index, part in parts if part)


def code(text: object) -> Text:
    return Text([Span(shorten(str(text), LONGEST_CODE), code=True)] if text else [])


def strong(value: object) -> Text:
    return Text(span._replace(strong=True) for span in as_text(value))


def link(value: object, url: str) -> Text:
    """Link to the web, to a place in the page or to a project's file. Other URLs are dropped."""
    is_safe = url.startswith(("https://", "http://")) or not re.search(r":|^[/\\\s]", url)
    return Text(span._replace(url=redact(url) if is_safe else "") for span in as_text(value))


def site(name: str) -> Text:
    return code(Site(name).short) if Site(name).is_code else as_text(name)


def shorten(text: str, most: int) -> str:
    text = redact(text)  # half of a secret would not be recognised later
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def capitalized(text: str) -> str:
    """Raise the first letter. `str.capitalize` would also lower the others, as those of "GPU"."""
    return text[:1].upper() + text[1:]


def anchor(heading: object) -> str:
    """Return the anchor that GitHub gives this heading."""
    return re.sub(r"[^\w\- ]", "", redact(str(heading)).strip().lower()).replace(" ", "-")
