"""Text from users' files stays text, in Markdown and at a terminal."""

import re

from stepdiff.records.secrets import redact

# Control characters, and those that reorder or break lines.
_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(
    r"[\\`*\[\]|~$]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore inside a word is no emphasis
    r"|^[-+](?!\d)|^[=#]|#(?=#*$)"
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)](?: |$))")
# GitHub makes links of these even after a backslash; a zero-width space parts them.
_AUTOLINK = re.compile(r"(?<=@)(?=\w)|(?<=#)(?=\d)|(?<=:)(?=//)|(?<=www)(?=\.)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def plain_text(text: str) -> str:
    """One line with nothing that a terminal would obey, and no secret.

    Every format and figure passes its text through here before it escapes it.
    """
    return _INVISIBLE.sub(" ", redact(text))


def markdown_text(text: str) -> str:
    """Escape the text for a paragraph, a heading, a list item or a table cell."""
    escaped = _MARKUP.sub(r"\\\g<0>", plain_text(text).strip()).translate(_ENTITIES)
    return _AUTOLINK.sub("&#8203;", _LIST_NUMBER.sub(r"\1\\\2", escaped))


def markdown_code(text: str) -> str:
    """Return a code span, which is safe in a table cell too."""
    text = plain_text(text).strip()
    if not text:
        return ""
    if "|" in text or "`" in text:
        # In a span a bar needs a backslash inside a table, and shows that backslash outside one.
        return f"<code>{markdown_text(text)}</code>"
    return f"`{text}`"


def markdown_block(text: str, language: str = "text") -> str:
    """Return a fenced block that its content cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence + language, *map(plain_text, text.splitlines()), fence])
