"""What may be posted in a public issue: no paths, host names or secrets."""

import re

from msgspec.structs import replace

from stepdiff.analyze.question import Caveat
from stepdiff.analyze.settings.difference import ConfigRow, canonical
from stepdiff.megatron_facts.setting_names import is_known_to_matter, is_tuning_variable
from stepdiff.records.launch import Value
from stepdiff.records.secrets import redact
from stepdiff.records.secrets.vocabulary import is_common_word

LONGEST_PROSE = 400
HIDDEN = "(left out)"

_PRIVATE_NAME = re.compile(
    r"(?i)^(wandb|mlflow|comet|master|rdzv)_|(^|_)(paths?|dirs?|files?|folder|home|root|prefix|host(name)?s?|addr(ess)?|ip|url|uri|"
    r"endpoint|server|ifname|nodes?(list)?|name|project|entity|user|account|email|tags?|id|"
    r"save|load|model|checkpoint|cluster|partition|script|comment|description)$"
)
# A number, or a word with none of the dots, slashes, colons and at-signs that name a place.
_PUBLIC_WORD = re.compile(
    r"[-+]?(\d+(\.\d+)?|\.\d+)([eE][-+]?\d+)?|(torch|[A-Z]\w*)\.\w+|expandable_segments:\w+|[A-Za-z_][\w+*]*"
    r"|[a-z_]+(-[a-z_]+)+|[\d*+]+"
)
_PLACE_IN_PROSE = re.compile(r"""[^\s"'(]*[/\\@][^\s"',)]*|\b[\w-]+(\.[\w-]+)*\.[A-Za-z][\w-]*\b""")
_PULL_REQUEST = re.compile(r"(?<![^\s+(])(refs/)?pull/\d+/(head|merge)(?![\w/@-])")
_PART_OF_A_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")


def public_row(row: ConfigRow) -> ConfigRow:
    return replace(row, a=_public_value(row, row.a), b=_public_value(row, row.b))


def _public_value(row: ConfigRow, value: Value | None) -> Value | None:
    """A value is shown only if it is of a form that cannot name a place or a person."""
    if value is None or isinstance(value, bool) or value in ("None", "True", "False", ""):
        return value
    text = " ".join(value) if isinstance(value, list) else value
    if len(text) > LONGEST_PROSE:
        return HIDDEN
    if row.origin == "version" or row.name in ("gpu", "hardware"):
        return HIDDEN if re.search(r"[/\\:]", _PULL_REQUEST.sub("", text)) else value
    words = re.findall(r"""[^\s,\[\]()'"]+""", text)
    is_private = (
        _PRIVATE_NAME.search(canonical(row.name).replace(".", "_")) and not text.isdecimal()
    )
    if is_private or not all(map(_PUBLIC_WORD.fullmatch, words)):
        return HIDDEN
    # Under a name that tells nothing, a rare word may be a password, a person or a project.
    is_a_choice = is_known_to_matter(row.name) or is_tuning_variable(row.name)
    return value if is_a_choice or all(map(_is_common, words)) else HIDDEN


def _is_common(word: str) -> bool:
    """Return whether the word is common, or made of common words as DefaultTokenizer is."""
    parts = _PART_OF_A_WORD.findall(word)
    is_random = len(re.findall(r"[A-Za-z]\d", word)) > 2
    return is_common_word(word) or (not is_random and all(map(is_common_word, parts)))


def public_caveat(caveat: Caveat) -> str:
    def shown(place: re.Match[str]) -> str:
        if caveat.names_modules and place.string.count("`", 0, place.start()) % 2:
            return place[0]
        return HIDDEN if _PLACE_IN_PROSE.search(_PULL_REQUEST.sub("", place[0])) else place[0]

    return _PLACE_IN_PROSE.sub(shown, redact(caveat.public or caveat.text)[:LONGEST_PROSE])
