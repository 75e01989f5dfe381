"""The fast path: a run prints every iteration line alike, so one line gives a pattern for all."""

import re

from stepdiff.read.log_lines import ITERATION_START, KEYS, MAX_ENTRY_CHARS, squeezed

NOTHING = re.compile(r"\0(?P<iteration>)")  # clean text has no zeros
_FIELD = re.compile(r"( [A-Za-z][^:\[]{0,80}:)([^:]*)")
_VALUE = re.compile(r"( +)(?:nan|inf|[0-9]+\.([0-9]{1,9})(E[-+][0-9][0-9])?) ")
# Without the count of NaN steps, only the next line shows that this one was not wrapped.
_ANOTHER_FOLLOWS = r"(?=\n[^|\n]{0,200}iteration +[0-9]+/)"


def layout_of(text: str) -> re.Pattern[str]:
    """Matches the intact lines that have the same fields as the first iteration line in `text`.

    Its groups are `iteration`, some of KEYS, and `closed` if it reaches the count of NaN steps.
    The lines it leaves, such as all that count a skipped or NaN step, are read one by one.
    """
    start = ITERATION_START.search(text)
    if not start:
        return NOTHING
    line = text[start.end() : start.end() + MAX_ENTRY_CHARS].partition("\n")[0]
    pattern, names = rf"iteration +(?P<iteration>[1-9][0-9]{{0,8}})/ *{start[2]} \|", set()
    for printed in line.split("|")[:-1]:
        field = _FIELD.fullmatch(printed)
        if not field:
            return NOTHING
        key = squeezed(field[1])[:-1]
        name = next((name for name, keys in KEYS.items() if re.fullmatch(keys, key)), None)
        if name is None:
            pattern += re.escape(field[1]) + r"[^|]*\|"
            continue
        form = " +0 " if name in ("skipped", "nans") else _form_of(field[2], name)
        if form is None or name in names:
            return NOTHING
        names.add(name)
        pattern += rf"{re.escape(field[1])}{form}\|"
        if name == "nans":
            break
    if not names & {"ms", "seconds"}:
        return NOTHING
    return re.compile(pattern + ("(?P<closed>)" if "nans" in names else _ANOTHER_FOLLOWS))


def _form_of(printed: str, name: str) -> str | None:
    """With few repeats in it, as they take most of a match's time."""
    if not (value := _VALUE.fullmatch(printed)):
        return None
    spaces, decimals, exponent = value.groups()
    if decimals is None:
        number = printed.strip()
    elif exponent:
        number = rf"[0-9]\.{'[0-9]' * len(decimals)}E[-+][0-9][0-9]"
    else:
        number = rf"(?:[1-9][0-9]{{0,15}}|0)\.{'[0-9]' * len(decimals)}"
    return f"{' +' if len(spaces) > 1 else ' '}(?P<{name}>{number}) "
