import base64
from pathlib import Path

import pytest
from chromium import PROGRAM, browser

from stepdiff.report.page import html_page

ROOT = Path(__file__).parents[2]
PHONE, PAPER = 360, 680  # CSS pixels; A4 less its margins
pytestmark = pytest.mark.skipif(not PROGRAM, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    images = {f"figures/{path.name}": path.read_bytes() for path in ROOT.glob("figures/*.png")}
    page = html_page((ROOT / "report.md").read_text(encoding="utf-8"), images)
    (folder / "report.html").write_text(page, encoding="utf-8")
    with browser(folder / "profile") as opened:
        opened.open(folder / "report.html")
        opened.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        yield opened


def test_the_page_loads_whole_with_no_request_and_no_error(tab):
    urls = [event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")]
    assert [url.rpartition("/")[2] for url in urls if not url.startswith("data:")] == [
        "report.html"
    ]
    assert tab.seen("Log.entryAdded") == tab.seen("Runtime.exceptionThrown") == []
    widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert widths and all(widths)


def test_links_within_the_page_lead_somewhere(tab):
    found = tab.evaluate(
        "[...document.querySelectorAll('a[href^=\"#\"]')]"
        ".map(a => Boolean(document.getElementById(decodeURIComponent(a.hash.slice(1)))))"
    )
    assert found and all(found)


@pytest.mark.parametrize(("media", "width"), [("screen", PHONE), ("print", PAPER)])
def test_nothing_sticks_out(tab, media, width):
    tab.call("Emulation.setEmulatedMedia", media=media)
    tab.resize(width)
    assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_it_prints(tab):
    assert base64.b64decode(tab.call("Page.printToPDF")["data"]).count(b"/Subtype /Image") > 3
