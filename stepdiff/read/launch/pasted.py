"""Undoes what pasting into a bug report, or echoing into a job's log, does to a script."""

import re

from stepdiff.read.launch.values import with_placeholders_hidden, without_marks

SPACE_AT_END = re.compile(r"\\[ \t]+\n")
# `set -x` prints each command as it is run, quoted so that it can be read again.
_TRACED = re.compile(r"^\++ (?!for |case |select )((?:[^'\n]|'[^']*')*)$", re.MULTILINE)
_PROMPT = re.compile(r"^(?:\([\w.-]+\) )?(?:\[?[\w.-]+@[\w.-]+[: ][^\n$#]{0,200}[$#]|\$) ", re.M)
_FLAG_LINE = re.compile(r"\s*--[A-Za-z]")


def as_typed(text: str) -> str:
    text = without_marks(text)
    is_paste = not text.startswith("#!")
    if is_paste:
        text = _without_output(text)
    text = with_placeholders_hidden(_PROMPT.sub("", text))
    text = re.sub(r"`#[^`\n]*`", "", text)  # a comment among continued lines
    if is_paste:
        text = re.sub(r"(?<=[A-Za-z])'(?=(s|t|m|d|re|ve|ll) )", "", text)  # prose opens no quote
        lines = [line for line in text.splitlines() if line.strip()[:1] not in ("", "#", "\\")]
        if all(map(_FLAG_LINE.match, lines)):  # no shell reads these, so `Et|tL` needs no quotes
            text = re.sub(r"""("[^"]*"|'[^']*'|\$\(+[^()]*\)+|\\.)|[|()]""", _escaped, text)
    return SPACE_AT_END.sub("\\\\\n", text) + "\n"


def _escaped(found: re.Match[str]) -> str:
    return found[1] or "\\" + found[0]


def _without_output(text: str) -> str:
    traced = _TRACED.findall(text)
    return "\n".join(traced) if any(".py" in line or " --" in line for line in traced) else text
