"""The fast path: a run prints every iteration line alike, so one line gives a pattern for all."""

import re

from stepdiff.read.log_lines import ITERATION_START, KEYS, MAX_ENTRY_CHARS, squeezed

_NOTHING = re.compile(r"\0(?P<iteration>)")  # clean text has no zeros
_FIELD = re.compile(r"( [A-Za-z][^:\[]{0,80}:)([^:]*)")
_COUNT = r"[0-9]{1,9}"
_VALUES = (r"[0-9]+\.[0-9]+", r"[0-9]\.[0-9]+E[-+][0-9]+", "nan", "inf")
_HEAD = rf"iteration +(?P<iteration>{_COUNT})/ *[0-9]+ \|"
# Without the count of NaN steps, only the next line shows that this one was not wrapped.
_ANOTHER_FOLLOWS = r"(?=\n[^|\n]{0,200}iteration +[0-9]+/)"


def layout_of(text: str) -> re.Pattern[str]:
    """Matches the intact lines that have the same fields as the first iteration line in `text`.

    Its groups are `iteration` and some of KEYS. The lines it leaves are read one by one.
    """
    start = ITERATION_START.search(text)
    if not start:
        return _NOTHING
    line = text[start.end() : start.end() + MAX_ENTRY_CHARS].partition("\n")[0]
    pattern, names = _HEAD, set()
    for printed in line.split("|")[:-1]:
        field = _FIELD.fullmatch(printed)
        if not field:
            return _NOTHING
        key = squeezed(field[1])[:-1]
        name = next((name for name, keys in KEYS.items() if re.fullmatch(keys, key)), None)
        if name is None:
            pattern += re.escape(field[1]) + r"[^|]*\|"
            continue
        forms = (_COUNT,) if name in ("skipped", "nans") else _VALUES
        form = next((form for form in forms if re.fullmatch(f" +{form} ", field[2])), None)
        if form is None or name in names:
            return _NOTHING
        names.add(name)
        pattern += rf"{re.escape(field[1])} +(?P<{name}>{form}) \|"
        if name == "nans":
            break
    if not names & {"ms", "seconds"}:
        return _NOTHING
    return re.compile(pattern if "nans" in names else pattern + _ANOTHER_FOLLOWS)
