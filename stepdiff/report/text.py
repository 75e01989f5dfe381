"""Builds Markdown in which every value is inert, unless it is marked as `Markup`."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined, Undefined
from jinja2.sandbox import SandboxedEnvironment
from markupsafe import Markup

from stepdiff.report.escape import markdown_block, markdown_code, markdown_text

NOTHING = "\N{EN DASH}"
LONGEST_CODE = 300
_SIGNED_NUMBER = re.compile(r"[-+]\d[A-Za-z0-9.,%+'() -]*")
_CODE_SPAN = re.compile(r"`([^`]+)`")


def inert(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    if isinstance(value, Undefined):
        str(value)  # raises, naming what is undefined
    text = NOTHING if value is None else f"{value:.4g}" if type(value) is float else str(value)
    return Markup(text if _SIGNED_NUMBER.fullmatch(text) else markdown_text(text))


def md(template: str, *values: object) -> Markup:
    return Markup(template.format(*map(inert, values)))


def code(text: object) -> Markup:
    return Markup(markdown_code(shorten(str(text), LONGEST_CODE)))


def block(text: str, language: str = "text") -> Markup:
    return Markup(markdown_block(text, language))


def prose(text: str) -> Markup:
    """Words from a case's files, in which backticks mark code and nothing else is markup."""
    parts = _CODE_SPAN.split(" ".join(text.split()))
    return Markup("").join(
        code(part) if index % 2 else _with_spaces(part) for index, part in enumerate(parts)
    )


def _with_spaces(text: str) -> Markup:
    before, after = (" " * has for has in (text.startswith(" "), text.rstrip() != text))
    return Markup(f"{before}{inert(text)}{after}" if text.strip() else text)


def site(name: str) -> Markup:
    """With the file's name alone, as Megatron's paths are wider than a table."""
    return code(short_site(name))


def short_site(name: str) -> str:
    path, colon, function = name.rpartition(":")
    if not colon or not path.endswith(".py"):
        return name
    folders = 2 if path.endswith(("/__init__.py", "/utils.py")) else 1
    return f"{'/'.join(path.split('/')[-folders:])}:{function}"


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def link(text: str, url: str) -> Markup:
    if not url.startswith(("https://", "http://")):
        return prose(text)
    return md("[{}]({})", prose(text), Markup(quote(url, safe="/:?=#%&")))


def anchor(heading: str) -> str:
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")


def listed(items: Iterable[object], between: str = ", ") -> Markup:
    return Markup(between).join(map(inert, items))


def paragraphs(*parts: object) -> Markup:
    return listed(filter(None, parts), "\n\n")


def small(text: object) -> Markup:
    return md("<sub>{}</sub>", text)


def details(summary: str, *body: object) -> Markup:
    """Collapsed. Markdown is not read inside <summary>, so that is escaped as HTML."""
    title = Markup.escape(" ".join(summary.replace("`", "").split()))
    return md("<details><summary>{}</summary>\n\n{}\n\n</details>", title, paragraphs(*body))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    """Columns of numbers go right, and a column with nothing in it is left out."""
    columns = [
        (inert(title), [inert(cell) for cell in cells])
        for title, *cells in zip(header, *rows, strict=True)
        if any(cell not in (None, "") for cell in cells)
    ]
    if not columns:
        return Markup()
    rule = [Markup("--:" if all(map(_is_number, cells)) else "---") for _, cells in columns]
    lines = [[title for title, _ in columns], rule, *zip(*(c for _, c in columns), strict=True)]
    return listed((md("| {} |", listed(line, " | ")) for line in lines), "\n")


def _is_number(cell: str) -> bool:
    number = r"[-+]?\d[\d,.]*(e[-+]\d+)?(%| (ms|[KMG]i?B|bytes))?"
    return cell in ("", NOTHING) or bool(re.fullmatch(rf"\**{number}( to {number})?\**", cell))


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def render(template: str, **values: object) -> Markup:
    text = environment().get_template(f"{template}.md.j2").render(values)
    return Markup(text.strip())


@cache
def environment() -> Environment:
    made = SandboxedEnvironment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=inert,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {"code": code, "prose": prose, "site": site, "small": small, "listed": listed}
    return made
