"""The report as a user meets it in a real JupyterLab, with every link clicked."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import unquote

import pytest
from chromium import PROGRAM, browser
from lab import Lab

ROOT = Path(__file__).parents[2]
PATIENCE = 300  # seconds, after which a step counts as hung
NOTEBOOK = ".jp-NotebookPanel"
OPEN_PATH = "jupyterapp.shell.currentWidget?.context?.path"
SETTINGS = {
    # Lab would keep the cells that are out of sight off the page, and offer to fetch news.
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


def wait_until(what, is_done):
    deadline = time.monotonic() + PATIENCE
    while not (result := is_done()):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.1)
    return result


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A project whose notebook has already replaced one report, in a folder of its own."""
    lab = Lab(root := tmp_path_factory.mktemp("project"), story=True)
    lab.slow({"old": 0, "new": 1000, "fixed": 0})
    for folder in ("notebooks", "docs"):
        shutil.copytree(ROOT / folder, root / folder)
    notebook = (ROOT / "run_all.ipynb").read_text("utf-8")
    notebook = notebook.replace(r"world: str = \"auto\"", r"world: str = \"recorded\"")
    notebook = notebook.replace(r"output: str = \"\"", r"output: str = \"out\"")
    (root / "run_all.ipynb").write_text(notebook, "utf-8")
    (root / "out").mkdir()
    (root / "out/report.md").write_text("An earlier report")
    return root


@pytest.fixture(scope="module")
def address(project, tmp_path_factory):
    """The address of a JupyterLab that serves the project on a free port of this machine."""
    home = tmp_path_factory.mktemp("jupyter")
    for name, values in SETTINGS.items():
        file = home / f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(values))
    folders = {f"JUPYTER_{kind}_DIR": str(home) for kind in ("CONFIG", "DATA", "RUNTIME")}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"]
    command += ["--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    command += ["--LabApp.extension_manager=readonly"]
    with subprocess.Popen(command, cwd=project, env=os.environ | folders) as server:
        try:
            wait_until("the server starts", lambda: server.poll() or any(home.glob("*-open.html")))
            running = json.loads((home / f"jpserver-{server.pid}.json").read_text())
            yield f"{running['url']}lab/tree/run_all.ipynb?token={running['token']}"
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def tab(request, tmp_path_factory):
    """A browser that shows run_all.ipynb, with all its cells run."""
    if not PROGRAM:
        pytest.skip("Chromium is not installed")
    address = request.getfixturevalue("address")
    with browser(tmp_path_factory.mktemp("profile")) as tab:
        tab.resize(1280, 900)
        tab.call("Page.navigate", url=address)
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
        wait_until("the kernel is ready", lambda: tab.evaluate(kernel) == "idle")
        wait_until("the splash screen goes", lambda: not tab.each("#jupyterlab-splash", "1"))
        tab.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        shown = ".jp-OutputArea h1, [data-mime-type$='stderr']"
        wait_until("the report shows", lambda: tab.texts(shown))
        yield tab


def in_sight(tab, text):
    """Return whether a heading that begins with this text is on the screen."""
    top = "one.getBoundingClientRect().top"
    headings = tab.each(
        ".jp-OutputArea h2", f"[one.textContent, 0 <= {top} && {top} < innerHeight]"
    )
    return any(is_seen for heading, is_seen in headings if heading.startswith(text))


def opened(tab, path):
    """Wait for Lab to open the file or to complain, and return the complaint."""
    is_open = (
        f"{OPEN_PATH} === {json.dumps(path)} && jupyterapp.shell.currentWidget.context.isReady"
    )
    wait_until(f"{path} opens", lambda: tab.evaluate(is_open) or tab.texts(".jp-Dialog"))
    return tab.texts(".jp-Dialog")


def open_file(tab, path, **how):
    arguments = json.dumps({"path": path, **how})
    tab.evaluate(f"void jupyterapp.commands.execute('docmanager:open', {arguments})")
    assert opened(tab, path) == []


def test_progress_is_not_shown_as_an_error(tab):
    assert tab.texts("[data-mime-type$='stderr']") == []
    assert "stepdiff: wrote" in "".join(tab.texts("[data-mime-type$='stdout']"))


def test_every_link_leads_somewhere(tab):
    open_file(tab, "run_all.ipynb")
    links = f"{NOTEBOOK} :is(.jp-MarkdownOutput, .jp-OutputArea) a:not(.jp-InternalAnchorLink)"
    tab.each(f"{NOTEBOOK} details", "one.open = true")
    tab.evaluate(f"document.querySelectorAll('{links}').forEach((one, n) => one.dataset.link = n)")
    reached = set()
    for number, (text, url) in enumerate(tab.each(links, "[one.textContent, one.href]")):
        tab.click(f"[data-link='{number}']")
        if "/files/" in url:
            path = unquote(url.partition("/files/")[2].partition("?")[0])
            assert opened(tab, path) == [], text
            reached.add(path)
            tab.evaluate("jupyterapp.shell.currentWidget.dispose()")
            open_file(tab, "run_all.ipynb")
        else:
            wait_until(f"{url} scrolls to its heading", lambda text=text: in_sight(tab, text))
            reached.add(text)
    assert {"The toy got worse", "cases/toy/fix.patch", "notebooks/5_cause.ipynb"} < reached


def test_the_replaced_report_opens(tab):
    [said] = (text for text in tab.texts("[data-mime-type$='stdout']") if "before is in" in text)
    open_file(tab, f"out/{said.strip().rpartition('/out/')[2]}/report.md")
    assert tab.evaluate("jupyterapp.shell.currentWidget.context.model.toString()").startswith("An")


def test_the_link_in_a_report_in_another_folder_leads_to_the_patch(tab):
    open_file(tab, "out/report.md", factory="Markdown Preview")
    link = ".jp-MarkdownViewer a[href*='/files/'][href*='fix.patch']"
    wait_until("the preview shows", lambda: tab.texts(link))
    tab.click(link)
    assert opened(tab, "cases/toy/fix.patch") == []
