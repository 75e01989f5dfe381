"""How likely a setting that differs is to affect the result."""

import re
from enum import IntEnum

from stepdiff.analyze.settings.difference import WITH_DEFAULTS, ConfigRow
from stepdiff.megatron_facts.setting_names import is_known_to_matter, is_label, is_training_package

_UNSET = (None, "", "None", "False", "null", "false", "[]", "{}")
_PATH = re.compile(r"""[\["']*(~|\.{0,2}|\w+:/)/""")


class Bearing(IntEnum):
    """In the order in which they are shown."""

    MATTERS = 0
    MAY_MATTER = 1  # by its name, nobody can tell
    UNLIKELY = 2  # a default that one version lacks, or a package that training does not use
    LABEL = 3  # a path or a name


def most_telling(rows: list[ConfigRow], most: int, has_commands: bool) -> list[ConfigRow]:
    """In order, and more than `most` only if all of them may matter. A release adds hundreds of
    defaults. Given both command lines, what one side alone lists is known to be such."""
    rows = sorted(rows, key=lambda row: (bearing(row), _is_in_one_list(row)))
    if len(rows) <= most:
        return rows
    rows = [row for row in rows if row.origin not in WITH_DEFAULTS or _set_values(row)]
    rows = [row for row in rows if not (has_commands and _is_in_one_list(row))]
    if len(rows) > most:  # the first few by the alphabet would tell nothing
        rows = [row for row in rows if bearing(row) != Bearing.UNLIKELY]
    return rows[: max(most, sum(bearing(row) <= Bearing.MAY_MATTER for row in rows))]


def bearing(row: ConfigRow) -> Bearing:
    if row.origin == "version":
        return Bearing.MATTERS if is_training_package(row.name) else Bearing.UNLIKELY
    texts = _set_values(row)
    if is_label(row.name) or (texts and all(map(_PATH.match, texts))):
        return Bearing.LABEL
    if is_known_to_matter(row.name) or row.origin in ("environment", "observed"):
        return Bearing.MATTERS
    return Bearing.UNLIKELY if _is_in_one_list(row) and texts != ["True"] else Bearing.MAY_MATTER


def _set_values(row: ConfigRow) -> list[str]:
    values = (value for value in (row.a, row.b) if value not in _UNSET)
    return [" ".join(value) if isinstance(value, list) else str(value) for value in values]


def _is_in_one_list(row: ConfigRow) -> bool:
    return row.origin in WITH_DEFAULTS and None in (row.a, row.b)
