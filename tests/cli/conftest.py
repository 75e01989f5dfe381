import json

import pytest

from stepdiff.cli import main


@pytest.fixture
def a(tmp_path):
    return tmp_path / "côté a"


@pytest.fixture
def b(tmp_path):
    return tmp_path / "side b"


@pytest.fixture
def stepdiff(capsys):
    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        printed = capsys.readouterr()
        if status == 2:
            assert not printed.out
            return printed.err
        return json.loads(printed.out) if "--json" in words else printed.out

    return run


@pytest.fixture
def compare(stepdiff, a, b):
    return lambda: stepdiff("compare", a, b, "--json")
