"""The public API gives what the command line prints, and a base install is enough to import it."""

import json
import subprocess
import sys

import pytest
from lab import SLOW_SITE, Lab, skip_drawing
from logs import iteration_line, write, write_runs

import stepdiff
from stepdiff.cli import COMMANDS, main


def printed(capfd, *words):
    assert main([*map(str, words), "--json"]) == 0
    return json.loads(capfd.readouterr().out)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_read_file_is_stepdiff_read(tmp_path, capfd):
    log = tmp_path / "train.log"
    write(log, iteration_line(1) + iteration_line(2, loss=float("nan")))
    read = stepdiff.read_file(str(log))
    assert [line["lm_loss"] for line in read["iterations"]] == [10.0, None]
    assert read == printed(capfd, "read", log)


def test_compare_is_stepdiff_compare(tmp_path, capfd):
    a, b = tmp_path / "a", tmp_path / "b"
    write_runs(a, [100, 101, 99])
    write_runs(b, [120, 121, 119])
    compared = stepdiff.compare(a, b)
    assert compared["time"]["verdict"] == "slower"
    assert compared | {"gate": None} == printed(capfd, "compare", a, b)


def test_investigate_writes_the_report(tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    Lab(tmp_path).slow({"old": 0, "new": 1000})
    report = stepdiff.investigate(tmp_path, world="recorded", output=tmp_path / "out")
    assert report == tmp_path / "out/report.md" and SLOW_SITE in report.read_text()
    with pytest.raises(stepdiff.InputError, match="unknown parameter wrold"):
        stepdiff.investigate(tmp_path, wrold="recorded")


def test_importing_and_help_load_only_the_standard_library():
    done = python(
        "import atexit, sys\n"
        "before = set(sys.modules)\n"
        "atexit.register(lambda: print(*set(sys.modules) - before, file=sys.stderr))\n"
        "from stepdiff.cli import main\n"
        "main(['--help'])"
    )
    assert "bisect" in done.stdout
    packages = {name.partition(".")[0] for name in done.stderr.split()}
    assert packages - sys.stdlib_module_names == {"stepdiff"}


def test_every_command_has_help_in_a_base_install():
    done = python(
        "import contextlib, sys\n"
        "from stepdiff.cli import _EXTRAS, COMMANDS, main\n"
        "sys.modules.update({name: None for names in _EXTRAS.values() for name in names})\n"
        "for command in COMMANDS:\n"
        "    with contextlib.suppress(SystemExit):\n"
        "        main([command, '--help'])"
    )
    assert (done.stdout.count("usage: stepdiff "), done.stderr) == (len(COMMANDS), "")


def test_measuring_in_a_base_install_names_the_extra():
    done = python(
        "import sys; sys.modules['psutil'] = None\n"
        "from stepdiff.cli import main; sys.exit(main(['run']))"
    )
    assert done.returncode == 2 and done.stderr.endswith("install stepdiff[run]\n")
    assert done.stderr.count("\n") == 1
