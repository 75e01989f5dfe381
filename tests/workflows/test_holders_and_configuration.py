"""A default that changes in the source and makes a leak, from the run to data/ and the output."""

import json
import shutil

import pytest
from toy import commit, make_project, use_upstream

import stepdiff
from stepdiff.cli import main
from stepdiff.records.run import load_runs
from stepdiff.workflows.keep import keep_runs

pytest.importorskip("torch")

CORE = """\
import dataclasses, os, torch
__version__ = "0.0"

@dataclasses.dataclass
class LayerConfig:
    width: int
    keep_outputs: bool = {keeps}
    activation: object = torch.nn.functional.gelu
    cache_dir: str = os.getcwd() + "/cache"
    api_key: str = "zq-by-name"
    mirror: str = "https://example.invalid/data?token=zq-in-a-query"
    headers: dict = dataclasses.field(default_factory=lambda: dict(Authorization="zq-in-a-dict"))

class Layer(torch.nn.Linear):
    def __init__(self, config):
        super().__init__(config.width, config.width)
        self.config, self.outputs = config, []
    def forward(self, x):
        y = super().forward(x)
        if self.config.keep_outputs:
            self.outputs.append(y.detach())
        return y
"""
TRAIN = """\
import argparse, torch
from megatron.core import Layer, LayerConfig

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
args = parser.parse_args()
model = torch.nn.Module()
model.layers = torch.nn.Sequential(Layer(LayerConfig(16)), Layer(LayerConfig(16)))
spare = LayerConfig(8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(3):
    model.layers(torch.ones(1024, 16)).sum().backward()
    optimizer.step()
"""
CASE = """
question = "memory"
script = "train.py"
steps = 3
gib = 0.5
[arms.baseline]
megatron = "old"
[arms.candidate]
megatron = "new"
args = "--lr 0.2"
"""
OUTPUTS = 2 * 1024 * 16 * 4  # bytes a step


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    root = tmp_path_factory.mktemp("leak")
    with pytest.MonkeyPatch.context() as patch:
        repository, _ = use_upstream(patch, root)
        for tag, keeps in (("old", False), ("new", True)):
            commit(repository, {"megatron/core/__init__.py": CORE.format(keeps=keeps)}, tag)
        project = make_project(root / "project", CASE, TRAIN)
        patch.chdir(project.root)
        assert main(["run", "--world", "cpu", "--purpose", "snapshot"]) == 0
        assert main(["keep"]) == 0
    return project


@pytest.fixture(scope="module")
def found(kept):
    return stepdiff.explore("toy", project=kept.root, world="recorded")


def snapshot_run(project, arm):
    runs = load_runs(project.data / "toy")
    return next(s for s in runs if (s.run.arm, s.run.purpose) == (arm, "snapshot"))


def test_a_changed_default_is_in_the_difference(found):
    built = found.config.query("origin == 'built'")
    # `Namespace.lr` differs too, and only repeats the argument.
    assert built.to_numpy().tolist() == [["LayerConfig.keep_outputs", "False", "True", "built"]]
    assert "lr" in list(found.config.name)


def test_configuration_is_stored_without_secrets_places_or_addresses(kept):
    stored = snapshot_run(kept, "baseline")
    expected = {
        "LayerConfig.width": "16 or 8",
        "LayerConfig.activation": "gelu",
        "LayerConfig.cache_dir": "<project>/cases/toy/cache",
        "LayerConfig.api_key": "(redacted)",
        "Namespace.lr": "0.1",
        "SGD.momentum": "0",
    }
    assert {name: stored.run.built[name] for name in expected} == expected
    assert "zq-" not in (stored.folder / "run.json").read_text()


def test_of_equal_rounds_only_the_first_keeps_its_configuration(kept, tmp_path):
    for name in ("1", "2"):
        shutil.copytree(snapshot_run(kept, "baseline").folder, tmp_path / "local/toy" / name)
    shutil.copytree(snapshot_run(kept, "candidate").folder, tmp_path / "local/toy/3")
    keep_runs(tmp_path / "local", tmp_path / "data")
    have_it = {s.folder.name: bool(s.run.built) for s in load_runs(tmp_path / "data/toy")}
    assert have_it == {"1": True, "2": False, "3": True}


def test_memory_is_read_after_every_step(kept):
    (steady,), (leaking,) = (snapshot_run(kept, a).run.per_rank for a in ("baseline", "candidate"))
    first = steady.allocated_by_step[0]
    assert steady.allocated_by_step == steady.reserved_by_step == [first] * 3
    assert leaking.allocated_by_step == [first + step * OUTPUTS for step in (1, 2, 3)]
    assert leaking.peak_by_step[-1] == leaking.peak_allocated_bytes > leaking.peak_by_step[0]


def test_the_holder_is_in_the_frame_and_the_json(found):
    first = found.holders.iloc[0]
    assert (first.path, first.delta_bytes) == ("layers.*.outputs", 3 * OUTPUTS)
    assert (first.growth_b_bytes, first.owner) == (OUTPUTS, "megatron/core/__init__.py:Layer")
    ledger = json.loads(json.dumps(found.result))["memory_ledger"]
    assert sum(row["delta_bytes"] for row in ledger["holders"]) == ledger["gap_bytes"]


def test_the_summary_and_the_report_name_the_holder(kept, found, capsys):
    sides = [str(snapshot_run(kept, arm).folder) for arm in ("baseline", "candidate")]
    assert main(["compare", *sides]) == 0
    printed = capsys.readouterr().out
    assert "layers.*.outputs" in printed.partition("Peak memory by what holds it")[2]
    assert "to step 3, mostly in `layers.*.outputs`." in " ".join(printed.split())
    assert "LayerConfig.keep_outputs" in printed
    assert "layers.*.outputs" in repr(found.section("memory ledger"))
