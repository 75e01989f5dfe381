import importlib
import sys

import pytest

from stepdiff.probe.facts.provenance import imported_from_elsewhere
from stepdiff.probe.plan import Plan
from stepdiff.probe.workarounds.megatron_parts import hide_foreign_options


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """A wheel with only the core, ahead of a container's whole Megatron."""
    container = ["core", "training", "post_training", "bridge"]
    for place, parts in {"container": container, "overlay": ["core"]}.items():
        for part in parts:
            (tmp_path / place / "megatron" / part).mkdir(parents=True)
            (tmp_path / place / "megatron" / part / "__init__.py").touch()
        monkeypatch.syspath_prepend(tmp_path / place)

    def take_out():
        names = [name for name in sys.modules if name.partition(".")[0] == "megatron"]
        return {name: sys.modules.pop(name) for name in names}

    earlier = take_out()
    yield Plan(str(tmp_path), "none", "real", 1, 1, overlay=str(tmp_path / "overlay"))
    take_out()
    sys.modules.update(earlier)


def test_the_containers_training_loop_is_a_wrong_version_and_its_bridge_is_not(plan, tmp_path):
    importlib.import_module("megatron.core")
    importlib.import_module("megatron.bridge")
    assert imported_from_elsewhere(plan) == []
    loop = importlib.import_module("megatron.training")
    assert imported_from_elsewhere(plan) == [f"megatron.training was imported from {loop.__file__}"]


def test_an_optional_part_is_not_taken_from_the_container(plan):
    hide_foreign_options(plan)
    with pytest.raises(ImportError):
        importlib.import_module("megatron.post_training")
    assert imported_from_elsewhere(plan) == []
