"""Finds where the shell's quotes and expansions end, and hides them from the parser.

tree-sitter misreads words such as `a/$B/c` and "a \\<newline> $B". So it is shown only a script's
structure: within a word, punctuation and spaces are swapped for private-use characters.
"""

import re
import shlex
import string
from collections.abc import Iterator

REDIRECTION = "<"  # begins the word that a redirection is shown as, which no other word can
HERE = "<<<"  # follows it, for a here-string or a here-document

_SPECIAL = (string.punctuation + string.whitespace).replace("_", "").replace("-", "")
_HIDE = {ord(char): 0xE100 + ord(char) for char in _SPECIAL}
_REVEAL = {hidden: plain for plain, hidden in _HIDE.items()}

_ANYWHERE = r"""\\.|\$[A-Za-z_]\w*|\$[\d@*#?$!-]|`(?:[^`\\]|\\.)*`|(?P<open>"|\$[({\[])"""
_UNQUOTED = rf"""\$'(?:[^'\\]|\\.)*'|'[^']*'|{_ANYWHERE}"""
_CONSTRUCT = {
    quoted: re.compile(_ANYWHERE if quoted else _UNQUOTED, re.DOTALL | re.ASCII)
    for quoted in (False, True)
}
_ORDINARY = re.compile(r"""[^ \t\n;&|()<>\\$`'"]+|[$`'\\]""")
_BETWEEN_WORDS = re.compile(r"(?:[ \t]|\\\n)+|#[^\n]*")
_OPERATOR = re.compile(r"&&|\|\||[\n;&|()<>]")
_REDIRECTS = re.compile(r"(<<<|\d?(?:>>|>\||<>|[<>]&?)(?!\()|&>>?)[ \t]*")
_TIMED = re.compile(r"time[ \t]+(-p[ \t]+)?(?![-\s])")
_AFTER_A_BLOCK = re.compile(
    rf"((?<![^\s;])(?:done|fi|esac|\}})|\))(?: *{REDIRECTION.translate(_HIDE)}[^ \n;&|()]*)+"
)
_HERE_DOCUMENT = re.compile(r"""<<-?[ \t]*(["'\\]?)([\w.-]+)["']?""")
_ASSIGNED = re.compile(r"[A-Za-z_]\w*(?:\[([^\]]*)\])?\+?=", re.ASCII)


def revealed(text: str) -> str:
    return text.translate(_REVEAL)


def structure_of(script: str) -> str:
    """Rewrite a script for the parser: tests become plain commands, and redirections words."""
    return _AFTER_A_BLOCK.sub(r"\1", _Code(script, 0, nested=False).scan())


def pieces_of(word: str, quoted: bool) -> Iterator[tuple[str, str]]:
    """Yield each run of literal text, with the escape, quotation or expansion that follows it."""
    at = 0
    while found := _CONSTRUCT[quoted].search(word, at):
        end = _end_of(found, quoted)
        yield word[at : found.start()], word[found.start() : end]
        at = end
    yield word[at:], ""


def _end_of(found: re.Match[str], quoted: bool) -> int:
    match found["open"]:
        case None:
            return found.end()
        case "$(" if not found.string.startswith("(", found.end()):
            return _end_of_code(found.string, found.end())
        case opener:
            return _closed(found.string, found.end(), opener[-1], quoted or opener == '"')


def _end_of_code(text: str, at: int) -> int:
    code = _Code(text, at, nested=True)
    code.scan()
    return code.at


def _closed(text: str, at: int, opener: str, quoted: bool) -> int:
    """Return the position after the closing quote or bracket, or past the end if there is none."""
    closer, depth = {"(": ")", "[": "]", "{": "}", '"': '"'}[opener], 1
    while at < len(text):
        if text[at] != closer and (found := _CONSTRUCT[quoted].match(text, at)):
            at = _end_of(found, quoted)
            continue
        depth += -1 if text[at] == closer else text[at] == opener != "{"
        at += 1
        if not depth:
            return at
    return len(text) + 1


class _Code:
    """Splits a script into tokens. If `nested`, it stops at the `)` that closes a `$(`."""

    def __init__(self, text: str, at: int, nested: bool) -> None:
        self.text, self.at, self.nested = text, at, nested
        self.tokens: list[str] = []
        self.awaited: list[tuple[int, re.Match[str]]] = []  # here-documents, by their token
        self.depth = 0
        self.in_test = self.in_array = self.has_assigned = False

    def scan(self) -> str:
        while self.at < len(self.text) and not (self.nested and self.depth < 0):
            self._token()
        if self.at > len(self.text):  # a quote was left open, which the parser must see as an error
            self.tokens.append('"')
        return "".join(self.tokens)

    def _token(self) -> None:
        text, start = self.text, self.at
        if found := _BETWEEN_WORDS.match(text, start):
            self.at = found.end()
            self.tokens.append(" ")
        elif text.startswith("((", start) and not self.in_test:
            self.at = _closed(text, start + 1, "(", quoted=True)
            self._arithmetic(text[start : self.at])
        elif text.startswith(("<(", ">("), start):
            self.at = _end_of_code(text, start + 2)
            self.tokens.append("$(:)".translate(_HIDE))
        elif found := _HERE_DOCUMENT.match(text, start):
            self.at = found.end()
            self.awaited.append((len(self.tokens), found))
            self.tokens.append("")
        elif not self.in_test and (found := _REDIRECTS.match(text, start)):
            self.at = found.end()
            self.tokens.append(" " + (REDIRECTION + found[1]).translate(_HIDE))
        elif (found := _TIMED.match(text, start)) and self._begins_a_command():
            self.at = found.end()
        elif found := _OPERATOR.match(text, start):
            self.at = found.end()
            self._operator(found[0])
        else:
            self._word()

    def _begins_a_command(self) -> bool:
        last = next((token for token in reversed(self.tokens) if token != " "), ";")
        return last in (";", "\n", ";\n", "&&", "||", "{", "then", "else", "do")

    def _arithmetic(self, expression: str) -> None:
        if self.tokens[-2:] == ["for", " "] or self.tokens[-1:] == ["for"]:
            counter, *_ = re.findall(r"[A-Za-z_]\w*", f"{expression} _", re.ASCII)
            self.tokens.append(f" {counter} in ")
            is_ended = re.compile(r"[ \t]*[;\n]").match(self.text, self.at)
            self.tokens.append(expression.translate(_HIDE) + ("" if is_ended else ";"))
        else:
            self.tokens.append(expression.translate(_HIDE))

    def _operator(self, operator: str) -> None:
        if self.in_test:
            self.tokens.append(f" {operator.strip().translate(_HIDE)} ")
            return
        # The parser would take a line of assignments for the beginning of the next command.
        is_end = operator == "\n" and self.has_assigned and not self.in_array
        opens_array = operator == "(" and self.has_assigned and self.tokens[-1].endswith("=")
        self.has_assigned = self.in_array and operator == ")"
        self.in_array = opens_array or (self.in_array and operator != ")")
        self.tokens.append(";\n" if is_end else operator)
        self.depth += (operator == "(") - (operator == ")")
        while operator == "\n" and self.awaited:
            token, opening = self.awaited.pop(0)
            word = REDIRECTION + HERE + self._here_document(opening)
            self.tokens[token] = f" {word.translate(_HIDE)} "

    def _here_document(self, opening: re.Match[str]) -> str:
        """Consume a here-document, and return its text as one quoted word."""
        last_line = re.compile(
            rf"^[ \t]*{re.escape(opening[2])}[ \t]*(?=[\n)]|\Z)|\Z", re.MULTILINE
        )
        end = last_line.search(self.text, self.at)
        assert end
        body, self.at = self.text[self.at : end.start()], end.end()
        if opening[1]:
            return shlex.quote(body)
        escaped = re.sub(r'\\.|"', lambda x: {'"': '\\"', '\\"': '\\\\\\"'}.get(x[0], x[0]), body)
        return f'"{escaped}"'

    def _word(self) -> None:
        text, start = self.text, self.at
        while True:
            if found := _CONSTRUCT[False].match(text, self.at):
                self.at = _end_of(found, quoted=False)
            elif found := _ORDINARY.match(text, self.at):
                self.at = found.end()
            else:
                break
        word = text[start : self.at]
        plain = word.replace("\\\n", "")
        self.in_test = plain == "[[" or (self.in_test and plain != "]]")
        self.has_assigned = bool(_ASSIGNED.match(word))
        if plain in ("{", "}", "!") and not self.in_test:
            self.tokens.append(plain)
        elif target := _ASSIGNED.match(word):
            index = target[1] or ""
            name = target[0].replace(f"[{index}]", f"[{index.translate(_HIDE)}]")
            self.tokens.append(name + word[target.end() :].translate(_HIDE))
        else:
            self.tokens.append(word.translate(_HIDE))
