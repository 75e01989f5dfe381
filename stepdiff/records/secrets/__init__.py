"""The gate through which everything passes that is stored or shown.

`redact` hides what patterns.py recognises, and every value that this process knows to be a
secret: those of the environment, and those that it has met in any input. Whatever reads an input
calls `learn`, so that the value of WANDB_API_KEY is hidden under `--login` too.
"""

import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from stepdiff.records.secrets.patterns import (
    REDACTED,
    TOKEN_FORMATS,
    URL_CREDENTIALS,
    find_secrets,
    is_secret,
    is_secret_name,
)
from stepdiff.records.secrets.vocabulary import is_common_word

__all__ = [
    *("REDACTED", "could_be", "holds_secret", "is_secret_name", "learn", "masked", "redact"),
    *("redact_setting", "without_credentials"),
]

T = TypeVar("T")

# Replacing a short value or a plain number everywhere would mangle ordinary text.
_SHORTEST_KNOWN = 6
_NUMBER = re.compile(r"[\d.,:+-]{1,11}")
_LONGEST_CACHED = 1000
_NO_TEXT = {int, float, bool, type(None)}

_known: set[str] = set()
_environment: dict[str, str] = {}  # as it was last searched


def learn(*inputs: object) -> None:
    """Remember the secrets in these texts, lists of words, mappings and records."""
    if (variables := dict(os.environ)) != _environment:
        _environment.clear()
        _environment.update(variables)
        inputs = (*inputs, variables)
    for one in inputs:
        _walk(one, _learn_text, _learn_value)


def redact(content: T) -> T:
    """Return a text, list, mapping or record with `(redacted)` in place of each secret."""
    if isinstance(content, str) and _environment:  # a report has too many texts to look each time
        _learn_text(content)
    else:
        learn(content)
    return _walk(content, _redact_text, lambda _: REDACTED)


def redact_setting(name: str, value: T) -> T:
    """Redact the value of one flag, variable or key, whose name may mark it as a secret."""
    _walk_setting(name, value, _learn_text, _learn_value)
    return _walk_setting(name, value, _redact_text, lambda _: REDACTED)


def holds_secret(source: str) -> bool:
    """Return whether source code or a patch has a secret. `api_key=key` is none there."""
    learn(source)
    return any(found.secrets for found in find_secrets(source)) or any(_places_of_known(source))


def masked(content: bytes) -> bytes:
    """Put asterisks over known secrets and tokens. No length changes, so a pickle stays valid."""
    learn()
    text = content.decode("latin-1")
    tokens = {found[0].encode() for pattern in TOKEN_FORMATS for found in pattern.finditer(text)}
    known = {secret.encode(errors="replace") for secret in _known if not secret.isdecimal()}
    for secret in sorted(tokens | known, key=len, reverse=True):
        content = content.replace(secret, b"*" * len(secret))
    return content


def without_credentials(content: T) -> T:
    """Remove credentials for a digest, which must outlast a new token and hold on any machine.

    The result keeps a URL's query, which may say what is meant, so it must not be stored or shown.
    """
    in_urls = functools.partial(URL_CREDENTIALS.sub, f"://{REDACTED}")
    return _walk(content, in_urls, lambda _: REDACTED)


def could_be(stored: Any, given: Any) -> bool:
    """Return whether `stored` may be `given`, redacted on a machine that knew other secrets."""
    if isinstance(stored, str) and isinstance(given, str):
        return _fits(stored.split(REDACTED), given)
    if isinstance(stored, Mapping) and isinstance(given, Mapping):
        return stored.keys() == given.keys() and all(could_be(stored[k], given[k]) for k in stored)
    if isinstance(stored, list | tuple) and isinstance(given, list | tuple):
        return len(stored) == len(given) and all(map(could_be, stored, given))
    return bool(stored == given)


def _fits(parts: list[str], text: str) -> bool:
    """Return whether the text is these parts in order, with anything between them."""
    if len(parts) == 1 or not text.startswith(parts[0]):
        return parts == [text]
    rest = text.removeprefix(parts[0])
    for part in parts[1:-1]:
        if part not in rest:
            return False
        rest = rest[rest.index(part) + len(part) :]
    return rest.endswith(parts[-1])


def _walk(content: Any, on_text: Callable[[str], str], on_secret: Callable[[str], str]) -> Any:
    """Copy `content`. Values under secret names pass `on_secret`, and other texts `on_text`."""
    if isinstance(content, str):
        changed = on_text(content)
        return content if changed == content else changed  # a member of an enum stays one
    if isinstance(content, Mapping):
        return {
            _walk(name, on_text, on_secret): _walk_setting(str(name), value, on_text, on_secret)
            for name, value in content.items()
        }
    if isinstance(content, list | tuple) and not _has_only_numbers(content):
        items = _walk_words(content, on_text, on_secret)
        return getattr(content, "_make", type(content))(items)
    if fields := getattr(content, "__struct_fields__", None):
        return type(content)(**{f: _walk(getattr(content, f), on_text, on_secret) for f in fields})
    return content


def _walk_setting(
    name: str, value: Any, on_text: Callable[[str], str], on_secret: Callable[[str], str]
) -> Any:
    if isinstance(value, str) and is_secret(name, value):
        return on_secret(value)
    if isinstance(value, list) and is_secret_name(name):
        return [_walk_setting(name, item, on_text, on_secret) for item in value]
    return _walk(value, on_text, on_secret)


def _walk_words(
    words: Iterable[Any], on_text: Callable[[str], str], on_secret: Callable[[str], str]
) -> Iterator[Any]:
    """Walk a list as a command line, which may hold `--password VALUE` or `a.api_key=VALUE`."""
    flag = ""
    for word in words:
        name, equals, value = word.partition("=") if isinstance(word, str) else ("", "", "")
        if flag and name and not name.startswith("--") and is_secret(flag, word):
            yield on_secret(word)
        elif equals and re.fullmatch(r"[\w.+-]+", name) and is_secret(name, value):
            yield f"{name}={on_secret(value)}"
        else:
            yield _walk(word, on_text, on_secret)
        flag = name if name.startswith("-") and not equals else ""


def _has_only_numbers(items: Sequence[Any]) -> bool:
    """Return whether a list can be skipped, as a log's millions of steps must be.

    Records of one type are judged by the first of them.
    """
    kinds = set(map(type, items))
    if len(kinds) == 1 and (fields := getattr(items[0], "__struct_fields__", None)):
        return all(type(getattr(items[0], field)) in (int, float) for field in fields)
    return kinds <= _NO_TEXT


def _cached_if_short(function: Callable[[str], T]) -> Callable[[str], T]:
    """Cache a function's results for short texts, which a case's runs repeat by the thousand."""
    cached = functools.lru_cache(2**16)(function)
    return lambda text: cached(text) if len(text) <= _LONGEST_CACHED else function(text)


_found_in = _cached_if_short(lambda text: tuple(find_secrets(text)))


def _learn_text(text: str) -> str:
    for found in _found_in(text):
        for secret in found.secrets:
            _learn_value(secret)
    return text


def _learn_value(value: str) -> str:
    """Remember each line of a secret, in every spelling in which a program may print it."""
    for line in value.splitlines():
        line = re.sub(r"^(Bearer|Basic) ", "", line.strip())
        if line not in _known and _is_distinctive(line):
            in_a_url = quote(line, safe="", errors="replace"), unquote(line)
            spellings = line, *in_a_url, json.dumps(line)[1:-1], repr(line)[1:-1]
            _known.update(one for one in spellings if len(one) >= _SHORTEST_KNOWN)
    return value


def _is_distinctive(value: str) -> bool:
    """Return whether a value can be hidden everywhere, and not only under its own name."""
    if len(value) < _SHORTEST_KNOWN or _NUMBER.fullmatch(value) or value in REDACTED:
        return False
    is_a_file = value.startswith("/") and os.path.lexists(value)  # that holds the credentials
    return not (is_a_file or value.startswith("${") or is_common_word(value))


def _places_of_known(text: str) -> Iterator[tuple[int, int]]:
    for secret in _known:
        start = text.find(secret)
        while start >= 0:
            end = start + len(secret)
            around = text[max(start - 1, 0) : start] + text[end : end + 1]
            is_in_a_word = secret.isalpha() and len(secret) < 12 and any(map(str.isalpha, around))
            if not is_in_a_word:
                yield start, end
            start = text.find(secret, end)


def _redact_text(text: str) -> str:
    places = [*_places_of_known(text), *((found.start, found.end) for found in _found_in(text))]
    parts: list[str] = []
    done = 0
    for start, end in sorted(places):
        if start > done or not parts:  # or else it overlaps the last
            parts += [text[done:start], REDACTED]
        done = max(done, end)
    return "".join(parts) + text[done:]
