"""Megatron's own script without a GPU, on a miniature that is as strict as the real one."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

pytest.importorskip("torch")

MEGATRON = {
    "core/utils.py": "from packaging.version import Version as PkgVersion",
    "training/initialize.py": """
        import torch
        def initialize(): assert torch.cuda.is_available() and torch.cuda.device_count()
    """,
    "training/arguments.py": """
        import argparse, os
        def parse_args():
            parser = argparse.ArgumentParser(prog="megatron")
            parser.add_argument("--width", type=int)
            parser.add_argument("--fp8", action="store_true")
            return parser.parse_args()
        def validate_args(args):
            print("arguments:", args.width, "on", os.environ["WORLD_SIZE"])
            assert args.width % int(os.environ["WORLD_SIZE"]) == 0, "the ranks cannot share it"
            return args
        def core_transformer_config_from_args(args):
            if args.fp8:
                import no_such_engine
    """,
    "core/transformer/torch_norm.py": """
        import torch
        class WrappedTorchNorm:
            def __new__(cls, config, width):
                assert not config.sequence_parallel
                return torch.nn.LayerNorm(width)
    """,
    "core/datasets/gpt_dataset.py": """
        class MockGPTLowLevelDataset:
            def __init__(self, tokenizer): self.sequence_lengths = [4096]
            def __getitem__(self, index): return range(self.sequence_lengths[index])
    """,
    "core/distributed/fsdp/src/megatron_fsdp/megatron_fsdp.py": """
        class MegatronFSDP:
            def __init__(self, capacity): self.suggested_RS_queue_capacity = capacity
    """,
}
START = """
from megatron.core import utils
from megatron.training import arguments, initialize
print("training", arguments.validate_args(arguments.parse_args()).width)
initialize.initialize()
"""
SMALL_MODEL = """
from types import SimpleNamespace as Namespace
import torch
from megatron.core.datasets.gpt_dataset import MockGPTLowLevelDataset as Mock
from megatron.core.distributed.fsdp.src.megatron_fsdp.megatron_fsdp import MegatronFSDP
from megatron.core.transformer.torch_norm import WrappedTorchNorm

config = Namespace(sequence_parallel=True)
tokens = [Mock(Namespace(vocab_size=size))[0].tolist() for size in (1021, 1022)]
print("has a GPU", torch.cuda.is_available())
print("marked", WrappedTorchNorm(config, 4).weight.sequence_parallel, config.sequence_parallel)
print("tokens", tokens[0] == tokens[1], max(tokens[0]) < 1020)
print("queues", *(MegatronFSDP(size).suggested_RS_queue_capacity for size in (10**9, 7)))
"""


def launch(folder, full_args, script=START):
    files = {f"megatron/{name}": source for name, source in MEGATRON.items()}
    for name, source in (files | {"pretrain.py": script}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))
    plan = {"folder": str(folder), "devices": "none", "peers": "real", "ranks": 1, "steps": 3}
    plan |= {"full_args": full_args.split(), "full_ranks": 16}
    variables = {
        "STEPDIFF_PROBE": json.dumps(plan),
        "STEPDIFF_FSDP_QUEUE_LIMIT": "1000",
        "WORLD_SIZE": "1",
    }
    command = [sys.executable, "-m", "stepdiff.probe", folder / "pretrain.py", "--width", "3"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    [facts] = folder.glob("*.json")
    return done.stdout, json.loads(facts.read_text())


def test_it_starts_with_the_small_arguments_and_a_missing_package_is_no_refusal(tmp_path):
    printed, facts = launch(tmp_path, "--width 4096 --fp8", START + SMALL_MODEL)
    assert facts["error"] == ""
    assert printed.splitlines() == [
        "arguments: 3 on 1",
        "training 3",
        "has a GPU False",
        "marked True True",
        "tokens True True",
        "queues 1000 7",
    ]
    assert "those checks cut short by ModuleNotFoundError" in facts["stand_ins"]


@pytest.mark.parametrize(
    ("full_args", "error"),
    [
        ("--width 4095", "AssertionError: the ranks cannot share it"),
        ("--width 4096 --gone", "megatron: error: unrecognized arguments: --gone"),
    ],
)
def test_a_refusal_of_the_full_arguments_ends_the_run_in_megatrons_words(
    tmp_path, full_args, error
):
    printed, facts = launch(tmp_path, full_args)
    assert facts["error"] == error
    assert "refuses the arguments at full size" in printed and "training" not in printed
