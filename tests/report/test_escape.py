import html
import re

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from stepdiff.report.formats.escape import markdown_block, markdown_code, markdown_text, plain_text

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_[]()<>&|~$#!-+=.:@ \n\x1ba1", "<script>", "&amp;", "http://a.b", "---", "123. "]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


def shown(rendered, tag):
    inner = re.findall(rf"<{tag}>(.*?)</{tag}>", rendered, re.DOTALL)[-1]
    inner = inner.removeprefix("<code>").removesuffix("</code>")
    assert "<" not in inner
    return html.unescape(inner).replace("\u200b", "")


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(TEXTS.filter(lambda text: plain_text(text).strip()))
def test_text_renders_as_itself(text):
    expected = plain_text(text).strip()
    for escaped in (markdown_text(text), markdown_code(text)):
        assert shown(MARKDOWN.render(escaped), "p") == expected
        assert shown(MARKDOWN.render(f"- {escaped}"), "li") == expected
        assert shown(MARKDOWN.render(f"| a |\n| - |\n| {escaped} |"), "td") == expected


def test_a_block_cannot_be_closed_from_inside():
    assert [token.type for token in MARKDOWN.parse(markdown_block("a\n```\n<b>"))] == ["fence"]


def test_ordinary_names_stay_readable():
    assert markdown_text("num_layers +5.0%") == "num_layers +5.0%"
    assert markdown_code("pkg/a.py:<lambda>") == "`pkg/a.py:<lambda>`"
