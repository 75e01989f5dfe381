"""The workarounds, on a miniature Megatron that has only the faults they are meant for."""

import importlib
import sys
import textwrap

import pytest

pytest.importorskip("torch")

from stepdiff.probe.hooks import imports
from stepdiff.probe.plan import Plan
from stepdiff.probe.workarounds import training

HELPERS = "megatron/core/datasets/"
RUN_CONFIG = {
    "megatron/training/global_vars.py": """
        configs = []
        set_run_config = configs.append
        def is_run_config_initialized(): return bool(configs)
    """,
    "megatron/training/training.py": """
        from megatron.training import global_vars
        def pretrain(cfg_container): return global_vars.configs
    """,
}
DYNAMIC_CONTEXT = {
    "megatron/training/arguments.py": """
        from argparse import Namespace
        def parse_and_validate_args():
            return Namespace(dynamic_context_parallel=True, logits_load_directory="teacher")
    """,
    "megatron/core/parallel_state.py": "def get_dynamic_data_context_parallel_groups(): return 7",
    "megatron/core/utils.py": """
        def get_batch_on_this_tp_rank(batch, dynamic_cp): return batch, dynamic_cp
        def get_batch_on_this_cp_rank(dynamic_cp_group_func): return dynamic_cp_group_func()
    """,
    "megatron/core/datasets/gpt_dataset.py": """
        class GPTDatasetConfig:
            def __init__(self, dynamic_context_parallel): self.dynamic = dynamic_context_parallel
    """,
}
load = importlib.import_module


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(files, *, script="", peers="real", devices="each"):
        for name, source in {**files, "script.py": script}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(source))
        for package in (tmp_path / "megatron").glob("**/"):
            (package / "__init__.py").touch()
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "argv", [str(tmp_path / "script.py")])
        plan = Plan(str(tmp_path), devices, peers, ranks=8, steps=3)
        training.install(plan)
        return plan

    monkeypatch.setattr(imports, "_watcher", imports._Watcher())
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    yield install
    for name in [name for name in sys.modules if name.split(".")[0] == "megatron"]:
        del sys.modules[name]


@pytest.mark.parametrize("built", [True, False])
def test_helpers_are_compiled_only_if_missing(install, built):
    files = {HELPERS + "utils.py": "calls = []\ndef compile_helpers(): calls.append('make')"}
    install(files | ({HELPERS + "helpers_cpp.py": ""} if built else {}))
    utils = load("megatron.core.datasets.utils")
    utils.compile_helpers()
    assert utils.calls == ([] if built else ["make"])


def test_the_empty_kernel_build_needs_no_nvcc(install):
    install({"megatron/legacy/fused_kernels.py": "def load(args): raise FileNotFoundError('nvcc')"})
    assert load("megatron.legacy.fused_kernels").load(None) is None


@pytest.mark.parametrize("module", ["training.utils", "bridge.utils.common_utils"])
@pytest.mark.parametrize(("peers", "printed"), [("fake", "iteration 1\n"), ("real", "")])
def test_rank_0_prints_only_for_a_fake_last_rank(install, capsys, module, peers, printed):
    path = f"megatron/{module.replace('.', '/')}.py"
    plan = install({path: "def print_rank_last(message): pass"}, peers=peers)
    load(f"megatron.{module}").print_rank_last("iteration 1")
    assert capsys.readouterr().out == printed
    assert bool(plan.stand_ins) == bool(printed)


@pytest.mark.parametrize(
    ("peers", "devices", "device"),
    [("fake", "each", "cuda"), ("fake", "none", "cpu"), ("real", "each", "upstream's")],
)
def test_signals_are_gathered_on_the_fake_backend(install, peers, devices, device):
    source = 'def get_device(local_rank=None): return "upstream\'s"'
    install({"megatron/bridge/training/utils/sig_utils.py": source}, peers=peers, devices=devices)
    assert str(load("megatron.bridge.training.utils.sig_utils").get_device(None)) == device


@pytest.mark.parametrize("script_registers", [True, False])
def test_the_run_config_is_registered_once(install, script_registers):
    plan = install(RUN_CONFIG)
    if script_registers:
        load("megatron.training.global_vars").set_run_config("config")
    assert load("megatron.training.training").pretrain("config") == ["config"]
    assert bool(plan.stand_ins) != script_registers


def test_an_older_script_keeps_its_names(install):
    plan = install(DYNAMIC_CONTEXT, script="get_hybrid_data_context_parallel_groups")
    args = load("megatron.training.arguments").parse_and_validate_args()
    groups = load("megatron.core.parallel_state").get_hybrid_data_context_parallel_groups
    utils, dataset = load("megatron.core.utils"), load("megatron.core.datasets.gpt_dataset")
    assert (args.hybrid_context_parallel, args.logits_load_dir) == (True, "teacher")
    assert utils.get_batch_on_this_tp_rank("batch", is_hybrid_cp=True) == ("batch", True)
    assert utils.get_batch_on_this_cp_rank(hybrid_cp_group_func=groups) == 7
    assert dataset.GPTDatasetConfig(hybrid_context_parallel=True).dynamic
    assert len(plan.stand_ins) == 1


def test_any_other_script_gets_megatron_as_it_is(install):
    plan = install(DYNAMIC_CONTEXT)
    load("megatron.training")
    assert not hasattr(load("megatron.core.utils").get_batch_on_this_tp_rank, "__wrapped__")
    assert plan.stand_ins == []


@pytest.mark.parametrize("starts_them_itself", [True, False])
def test_services_are_started_only_where_that_is_left_to_the_script(install, starts_them_itself):
    services = """
        started = []
        def get_args(): return type("Args", (), {"padded_vocab_size": 128})
        def initialize_runtime_services(args, training): started.append(training)
    """
    files = RUN_CONFIG | {
        "megatron/training/initialize.py": "initialize_runtime_services = 1" * starts_them_itself,
        "megatron/training/argument_utils.py": "resolve_tokenizer_vocab_size = list.append",
    }
    files["megatron/training/global_vars.py"] += services
    install(files)
    load("megatron.training.initialize")
    load("megatron.training.argument_utils")
    [config] = load("megatron.training.training").pretrain([])
    seen = load("megatron.training.global_vars").started, config
    assert seen == (([], []) if starts_them_itself else ([True], [128]))
