"""Reads lists of packages, and lists of arguments in other forms than Megatron's own."""

import ast
import re
from collections.abc import Iterator

from stepdiff.megatron_facts.logs.wording import ARGUMENT
from stepdiff.megatron_facts.setting_names import is_of_a_training
from stepdiff.read.packages import versions_in
from stepdiff.records.recordings.log import Log

MAX_LIST_CHARS = 2**18

_DOTTED = re.compile(r" \.\.+ ")
_OBJECT = re.compile(r"(?:args: \w{0,40}Arguments|Namespace)\((?=\s*\w+=)")
_FIELD = re.compile(r"""'[^'\n]*'|"[^"\n]*"|[(\[{<]|[)\]}>]|,\s+(?=\w+=)""")
_VERL = "{'actor_rollout_ref':"
_BRIDGE = "------- Task Configuration -------"
_PACKAGES = re.compile(r"Package +Version|# Name +Version +Build|Versions of relevant libraries")


def add_other_lists(log: Log, text: str) -> None:
    """Add the arguments and versions in `text`. Megatron's own list wins over them."""
    found = {**_of_an_object(text), **_of_verl(text), **_of_bridge(text)}
    if not (found or log.arguments) and (found := _dotted(text)) and "guments ---" not in text:
        log.notes.append("its list of arguments has no heading, so it may not be whole")
    for name, value in found.items():
        log.arguments.setdefault(name, value)
    has_heading = "Version" in text and _PACKAGES.search(text)
    if has_heading:
        listing = _lines_from(text, has_heading.start())
        for name, version in versions_in(listing.partition("\n\n")[0]).items():
            log.versions.setdefault(name, version)


def _lines_from(text: str, start: int) -> str:
    """Return the text from `start`, without a launcher's prefix or other processes' lines."""
    prefix = text[max(0, start - 200) : start].rpartition("\n")[2]
    first, *rest = text[start : start + MAX_LIST_CHARS].split("\n")
    if not re.search(r"[:)\]] ?$", prefix):
        return "\n".join([first, *rest])
    return "\n".join([first, *(line[len(prefix) :] for line in rest if line.startswith(prefix))])


def _dotted(text: str) -> dict[str, str]:
    """Read `name .... value` lines from a paste, or from a fork's list with its own heading."""
    if not _DOTTED.search(text):
        return {}
    lines = (line for line in text.split("\n") if " .." in line and "[OKAY]" not in line)
    pairs = (pair for line in lines for pair in ARGUMENT.findall(line[:2000])[:1])
    found = {name or long: value.strip() for name, long, value in pairs if "ersion" not in name}
    return found if any(map(is_of_a_training, found)) else {}


def _of_an_object(text: str) -> dict[str, str]:
    """Read argparse's Namespace or ms-swift's dataclass, as `print` gives them."""
    for start in list(_OBJECT.finditer(text))[:4] if "ts(" in text or "ace(" in text else ():
        fields = _fields(text[start.end() : start.end() + MAX_LIST_CHARS])
        found = {n.strip(): _plain(v) for n, _, v in (one.partition("=") for one in fields)}
        if len(found) > 4 and sum(map(is_of_a_training, found)) > 1:
            return found
    return {}


def _fields(text: str) -> Iterator[str]:
    depth = start = 0
    for token in _FIELD.finditer(text):
        depth += (token[0] in "([{<") - (token[0] in ")]}>")
        if depth < 0 or (depth == 0 and token[0][0] == ","):
            yield text[start : token.start()]
            start = token.end()
        if depth < 0:
            return


def _plain(value: str) -> str:
    return re.sub(r"""^(['"])(.*)\1$""", r"\2", value.strip().removesuffix(","))


def _of_verl(text: str) -> dict[str, str]:
    """Read the configuration that verl prints with pprint."""
    if (start := text.find(_VERL)) < 0:
        return {}
    printed = re.match(r".*(\n .*)*", _lines_from(text, start))
    try:
        return dict(_flat(ast.literal_eval(printed[0] if printed else ""), ""))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return {}


def _of_bridge(text: str) -> dict[str, str]:
    """Read the configuration that Bridge's earlier releases print as YAML."""
    if (start := text.find(_BRIDGE)) < 0:
        return {}

    from stepdiff.read.plain_yaml import (  # other logs need no YAML parser
        leaves_of,
        parse_yaml_or_none,
    )

    printed, rule, _ = _lines_from(text, start).removeprefix(_BRIDGE).partition("\n" + "-" * 30)
    document = parse_yaml_or_none(printed) if rule else None
    leaves = leaves_of(document) if isinstance(document, dict) else ()
    return {name: str(value) for name, value in leaves}


def _flat(value: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, branch in value.items():
            yield from _flat(branch, f"{name}.{key}" if name else str(key))
    else:
        yield name, str(value)
