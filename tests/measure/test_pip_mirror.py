"""Releases are fetched from wherever pip would fetch them."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from toy import publish_wheel

from stepdiff.measure.sources.fetch import Sources
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.errors import InputError

RELEASE = "77.0"


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setenv("UV_OFFLINE", "1")  # an index that was not meant fails without a request
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (tmp_path / "gone").as_uri())  # not this machine's
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "gone"))
    for name in ("mirror", "other"):
        files = {"megatron/core/__init__.py": name, "megatron/training/__init__.py": ""}
        publish_wheel(tmp_path / name, RELEASE, files)

    def whose_wheel(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(tmp=tmp_path, url=tmp_path.as_uri()))
        folder = Sources(tmp_path / "cache").fetch(MEGATRON, RELEASE).folder
        return (folder / "megatron/core/__init__.py").read_text()

    return whose_wheel


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    "variables",
    [
        {"PIP_INDEX_URL": "{url}/mirror"},
        {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "{tmp}/gone {tmp}/mirror/megatron-core"},
        {"PIP_INDEX_URL": "{url}", "PIP_EXTRA_INDEX_URL": "{url}/mirror"},
        {"PIP_INDEX_URL": "{url}/other", "UV_DEFAULT_INDEX": "{url}/mirror"},
    ],
)
def test_pips_variables_name_the_index_unless_uvs_do(fetch, variables):
    assert fetch(**variables) == "mirror"


def test_pips_files_are_read_in_pips_order(fetch, tmp_path):
    url = tmp_path.as_uri()
    text = f"[install]\nindex_url = {url}/mirror\n[global]\nindex-url = {url}/other\n"
    write(tmp_path / "config/pip/pip.conf", text)
    assert fetch() == "mirror"


def test_uvs_own_file_comes_before_pips_settings(fetch, tmp_path):
    write(tmp_path / "config/uv/uv.toml", f'index-url = "{tmp_path.as_uri()}/mirror"\n')
    assert fetch(PIP_INDEX_URL="{url}/other") == "mirror"


def test_an_index_that_does_not_answer_is_passed_over_as_pip_does(fetch, monkeypatch):
    monkeypatch.delenv("UV_OFFLINE")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{deaf.getsockname()[1]}/simple"
        assert fetch(PIP_INDEX_URL=dead, PIP_EXTRA_INDEX_URL="{url}/mirror") == "mirror"


def test_a_broken_file_is_named_and_not_quoted(fetch, tmp_path):
    write(tmp_path / "config/pip/pip.conf", "index-url = https://me:hunter2@example.invalid\n")
    with pytest.raises(InputError, match=r"pip\.conf: not a valid configuration file for pip$"):
        fetch()


def test_the_set_up_script_gets_the_same_settings(fetch, monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "mirror").as_uri())
    script = Path(__file__).parents[2] / "env/pip_settings.py"
    exports = subprocess.check_output([sys.executable, "-I", "-S", script], text=True)
    assert f"export UV_DEFAULT_INDEX={tmp_path.as_uri()}/mirror\n" in exports
