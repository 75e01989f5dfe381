import base64
import io
import json
import math
import shutil
from collections import Counter
from types import SimpleNamespace as Stub

import pytest
from chromium import PROGRAM, browser
from lab import Lab, skip_drawing
from PIL import Image

from stepdiff.analyze.units import Unit
from stepdiff.report import blocks as b
from stepdiff.report.formats.flame import flame_json
from stepdiff.report.formats.html import html_body, html_page
from stepdiff.report.formats.markdown import inline
from stepdiff.report.sections.numbers import ledger_of_numbers
from stepdiff.report.text import code, link, strong, words

PHONE, DESK, PAPER = 360, 1280, 680  # CSS pixels; the last is A4 less its margins
MARKUP = "</script></title>'\"><img src=x onerror=window.ran=1><script>window.ran=1</script>&amp;"
SIZES = ["+2 GiB", "+1,000.5 MiB", "+900 KiB", "", "-12 bytes", "-1.5 GiB"]
PATCH = "cases/toy/fix.patch"


def picture():
    Image.new("RGB", (800, 200), "white").save(png := io.BytesIO(), "png")
    return png.getvalue()


def flame(a, z, names=("old", "new")):
    sides = (Counter({(path[-1], path): n for path, n in side.items()}) for side in (a, z))
    return b.FlameGraph(Stub(stacks=tuple(sides)), Unit("ms", 1, 1), names)


def ledger():
    rows = [[code(f"f{n}"), size] for n, size in zip((1, 2, 10, 3, 4, 5), SIZES, strict=True)]
    opens = [[b.Paragraph(f"pkg/deep.py:{name}"), b.Code(f"caller of {name}")] for name, _ in rows]
    whole = b.Table(["Function", "Change"], rows, opens=opens)
    return b.Table(whole.header, [rows[0], ["others", "-1 GiB"]], note="Noted", whole=lambda: whole)


STEP, FORWARD = ("m.py:main", "m.py:step"), ("m.py:main", "m.py:step", "m.py:forward")
BLOCKS = [
    b.Heading(1, "Report"),
    b.Heading(3, link("1. Memory", "#memory-016-against-014")),
    b.Heading(2, words("Memory: `0.16` against 0.14")),
    b.Heading(3, "Why"),
    b.Figure("toy", "A point", "Somewhere", picture),
    ledger(),
    flame(
        {FORWARD: 40, (*STEP, "m.py:gone"): 10},
        {FORWARD: 40, (*FORWARD, "m.py:copy"): 20, (*STEP, "m.py:copy"): 30},
    ),
    b.Heading(3, "Why"),
    b.Markdown("#### Why\n\n|a|b|\n|-|-|\n|" + "wide" * 40 + f"|[patch]({PATCH})|"),
    b.Fold("More", [b.Table(list("abcdefghijkl"), [["1,000.00 GiB"] * 12]), b.Code("x" * 300)]),
    b.Paragraph(link(code("y" * 200), PATCH)),
    b.Attachment("stacks.gz", "Stacks", lambda: "a;b 1"),
]


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if not PROGRAM:
        pytest.skip("Chromium is not installed")
    with browser(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def show(chromium, tmp_path):
    """The page is alone in its folder, as if it had been mailed."""

    def open_page(html=None, width=DESK, scripts=True, media="screen", scheme="light"):
        (patch := tmp_path / "elsewhere.patch").write_text("a diff")
        (page := tmp_path / "report.html").write_text(html or html_page(BLOCKS, {PATCH: patch}))
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        chromium.call("Emulation.setEmulatedMedia", media=media, features=features)
        chromium.call("Emulation.setScriptExecutionDisabled", value=not scripts)
        chromium.resize(width)
        chromium.open(page)
        return chromium

    yield open_page
    assert chromium.seen("Runtime.exceptionThrown") == []


def column(tab, number):
    return tab.texts(f".ledger tbody tr:first-child td:nth-child({number})")


def test_the_page_loads_whole_with_no_request_and_no_error(show):
    tab = show()
    urls = [event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")]
    assert [url[-11:] for url in urls if not url.startswith("data:")] == ["report.html"]
    assert tab.seen("Log.entryAdded") == []
    assert tab.evaluate("[document.title, document.images[0].naturalWidth]") == ["Report", 800]


def test_the_contents_lead_to_githubs_anchors(show):
    tab = show()
    names = ["report", "1-memory", "memory-016-against-014", "why", "why-1", "why-2"]
    assert tab.each("[id]", "one.id") == names
    assert tab.texts("nav a") == ["Memory: 0.16 against 0.14", "Why", "Why"]
    tab = show(width=PHONE)
    assert tab.texts("nav a") == []
    tab.click("nav summary")
    tab.click("nav a:last-child")
    assert tab.texts("nav a") == [] and tab.each(":target", "one.id") == ["why-1"]


def test_a_ledger_shows_all_rows_and_sorts_them_across_units(show):
    tab = show()
    assert column(tab, 1) == ["f1", "others"] and "Noted" in tab.texts("small")
    tab.click(".ledger .tools button")
    tab.click(".ledger th:first-child button")
    assert column(tab, 1) == ["f1", "f2", "f3", "f4", "f5", "f10"]
    numbers = list(filter(None, SIZES))
    tab.click(".ledger th:last-child button")
    assert column(tab, 2) == [*numbers, ""]
    tab.press("Enter")
    assert column(tab, 2) == [*numbers[::-1], ""]


def test_the_ledger_of_numbers_sorts_by_size(show):
    sizes = [0.0, 6.4e-4, math.inf, 9.4e-8, 25.0] * 4
    rows = [
        Stub(
            module="m", phase="forward", tensor="x", site="", inputs_agree=True, floor=0, relative=x
        )
        for x in sizes
    ]
    found = Stub(first_difference=None, shown=Stub(rank=0, place=Stub(call=(1, 0))))
    tab = show(html_page([ledger_of_numbers(found, rows, rows[0])]))
    tab.click(".ledger th:nth-child(4) button")
    assert column(tab, 4)[::4] == ["\N{INFINITY}", "2.5e+01", "6.4e-04", "9.4e-08", "0"]


def test_a_phones_first_screen_names_every_case(show, tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    lab = Lab(tmp_path / "project", story=True)
    lab.write("explanation.md", "<!-- claims: it_got_slower -->\n" + "A long answer. " * 300)
    lab.rounds({"old": 100, "new": 150})
    shutil.copytree(lab.folder, second := lab.folder.with_name("zoo"))
    toml = (second / "case.toml").read_text()
    (second / "case.toml").write_text(toml.replace("The toy got worse", "The second case"))
    tab = show(html_page(lab.report().blocks), width=PHONE)
    tops = tab.each("main a[href='#the-second-case']", "one.getBoundingClientRect().top")
    assert tops[0] < 300 < 800 < tops[1]


def test_a_ledger_filters_all_rows_and_opens_to_callers(show):
    tab = show()
    tab.type(".ledger input", "DEEP.py:f1")
    assert column(tab, 1) == ["f1", "f10"] and tab.texts(".ledger output") == ["2 of 6 rows"]
    assert tab.texts(".ledger pre") == []
    tab.click(".ledger summary")
    assert tab.texts(".ledger pre") == ["caller of f1"]


def test_a_flame_graph_zooms_by_touch_and_resets(show):
    tab = show(width=PHONE)
    boxes = ["everything", "step (m.py)", "copy (m.py)", "forward (m.py)", "copy (m.py)"]
    assert tab.texts(".frames button") == [*boxes, "gone (m.py)"]
    assert tab.each(".frames .less", "one.textContent") == ["gone (m.py)"]
    widths = tab.each(".frames button", "one.offsetWidth / one.parentNode.clientWidth")
    assert widths == pytest.approx([n / 140 for n in (140, 140, 30, 100, 20, 10)], abs=0.01)
    tab.click(".frames button:nth-child(4)", touch=True)
    assert tab.texts(".frames button") == [*boxes[:2], *boxes[3:]]
    assert tab.texts(".reading") == ["+20.0 ms (40.0 in old, 60.0 in new)\nm.py:forward"]
    tab.click(".flame .tools button", touch=True)
    assert len(tab.texts(".frames button")) == 6


def test_a_flame_graph_is_searched_and_walked_by_keyboard(show):
    tab = show()
    tab.type(".flame input", "COPY")
    assert tab.texts(".flame output")[0].startswith("+50.0 ms (0.0 in old, 50.0 in new)")
    assert len(tab.texts(".frames .found")) == 2
    tab.press("Enter")
    assert tab.texts(".reading")[0].startswith("+30.0 ms")
    tab.press("Tab", "Tab", "Escape", "ArrowDown", "ArrowDown", "ArrowRight", "Enter")
    assert tab.texts(".frames button") == ["everything", "step (m.py)", "gone (m.py)"]
    tab.type(".flame input", "m.py")  # a match within a match counts once
    assert tab.texts(".flame output")[0].startswith("+40.0 ms (50.0 in old, 90.0 in new)")


def test_a_flame_graph_takes_any_depth_and_drops_specks():
    deep = {tuple(map(str, range(n))): 1 for n in range(1, 1100)}
    boxes = json.loads(flame_json(flame(deep, {("speck",): 0.1})))["boxes"]
    assert [box[:3] for box in boxes[:2]] == [[0, 1099, 0.1], [1, 1099, 0]] and len(boxes) == 1100


def test_an_empty_flame_graph_and_table_do_no_harm(show):
    empty = b.Table(["a"], [])
    tab = show(html_page([flame({}, {}), empty, b.Table(["a"], [], whole=lambda: empty)]))
    assert tab.texts(".frames button") == ["everything"]


def test_patches_and_attachments_travel_with_the_page(show, tmp_path):
    tab = show()
    assert tab.each("a[download]", "one.download") == ["fix.patch", "fix.patch", "stacks.gz"]
    folder = {"downloadPath": str(tmp_path / "saved"), "eventsEnabled": True}
    tab.call("Browser.setDownloadBehavior", behavior="allow", **folder)
    for name, content in {"fix.patch": b"a diff", "stacks.gz": BLOCKS[-1].content()}.items():
        tab.click(f"p a[download='{name}']")
        tab.wait_for("Browser.downloadProgress", state="completed")
        assert (tmp_path / "saved" / name).read_bytes() == content


def test_with_scripts_off_every_row_is_there_and_opens(show):
    tab = show(scripts=False)
    assert column(tab, 2) == SIZES and tab.texts("input, button") == []
    tab.click(".ledger summary")
    assert tab.texts(".ledger pre") == ["caller of f1"]


@pytest.mark.parametrize(("media", "width"), [("screen", PHONE), ("print", PAPER)])
def test_nothing_sticks_out(show, media, width):
    tab = show(width=width, media=media)
    tab.each("details", "one.open = true")
    assert tab.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(("scheme", "paper"), [("light", 255), ("dark", 20)])
def test_figures_and_text_follow_the_colour_scheme(show, scheme, paper):
    tab = show(scheme=scheme)
    shot = base64.b64decode(tab.call("Page.captureScreenshot")["data"])
    image = Image.open(io.BytesIO(shot)).convert("L")
    assert [image.getpixel((2, 700)), image.getpixel(tab.middle("img"))] == pytest.approx(
        [paper] * 2, abs=2
    )
    assert (
        abs(int(tab.each("h1", "getComputedStyle(one).color")[0][4:].split(",")[0]) - paper) > 200
    )


def test_it_prints(show):
    assert b"/Subtype /Image" in base64.b64decode(show().call("Page.printToPDF")["data"])


MARKED = [
    b.Heading(1, MARKUP),
    *[b.Heading(2, code(MARKUP))] * 2,
    b.Paragraph(link(strong(MARKUP), "javascript:window.ran=1"), "warning"),
    b.Paragraph(link("web", f"https://example.invalid/{MARKUP}")),
    b.Bullets([MARKUP], MARKUP),
    b.Table([MARKUP], [[MARKUP]], MARKUP, MARKUP, opens=[[b.Code(MARKUP)]]),
    b.Figure(MARKUP, MARKUP, MARKUP, picture),
    flame({(MARKUP,): 1}, {(MARKUP,): 2}, (MARKUP, MARKUP)),
    b.Fold(MARKUP, [b.Attachment(MARKUP, MARKUP, str)]),
    b.Markdown(f"{MARKUP}\n\n[a](javascript:x) ![b](b.png) <!-- no -->{inline(code('`|<i>'))}"),
]


@pytest.mark.parametrize("render", [html_page, html_body])
def test_users_text_stays_text(show, render):
    tab = show(render(MARKED))
    assert tab.evaluate("window.ran") is None and tab.seen("Log.entryAdded") == []
    counts = tab.evaluate("[document.images.length, document.scripts.length]")
    assert counts == [1, render is html_page]
    assert set(tab.each("a", "one.protocol")) <= {"file:", "https:", "data:"}
    for selector in ("h1", "blockquote", "li", "th", "summary:not(nav *)"):
        assert tab.texts(selector)[0] == MARKUP
    assert tab.texts("code")[-1] == "`|<i>" and "no --" not in tab.texts("body")[0]
    if render is html_page:
        assert tab.texts(".frames button")[1] == tab.evaluate("document.title") == MARKUP


def test_no_other_script_would_run(show):
    tab = show(html_page(BLOCKS).replace("<main>", "<main><script>window.ran = 1</script>"))
    assert tab.evaluate("window.ran") is None and len(column(tab, 1)) == 2


def test_a_notebook_needs_neither_our_script_nor_our_styles(show):
    jupyter = "<style>td, th { text-align: right }</style>"
    tab = show(jupyter + html_body(BLOCKS), width=PHONE)
    assert tab.each("script, input, button, nav, [hidden]", "1") == []
    assert tab.texts("td")[:4] == ["f1", "+2 GiB", "others", "-1 GiB"]
    assert tab.each("td", "getComputedStyle(one).textAlign")[:2] == ["left", "right"]
    assert tab.evaluate("document.images[0].width") < PHONE
