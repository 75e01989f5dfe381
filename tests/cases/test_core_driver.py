import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ranks import on_ranks
from releases import release

from stepdiff.read.log import scan_log

DRIVER = Path(__file__).parents[2] / "cases/core_driver/pretrain.py"
MODEL = """--bf16 --swiglu --disable-bias-linear --normalization RMSNorm --hidden-size 16
--untie-embeddings-and-output-weights --position-embedding-type rope --num-experts 4
--moe-token-dispatcher-type alltoall --train-iters 2 --use-megatron-fsdp"""
FP32 = "--megatron-fsdp-main-grads-dtype fp32"


def as_rank_0_of_8(version, flags, folder, script=DRIVER):
    plan = {"folder": str(folder), "devices": "none", "peers": "fake", "ranks": 8, "steps": 2}
    variables = {"PYTHONPATH": str(release(version)), "STEPDIFF_PROBE": json.dumps(plan)}
    command = [sys.executable, "-m", "stepdiff.probe", script, *f"{MODEL} {flags}".split()]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_ddp_and_both_fsdp_versions_train_alike():
    seen, *_ = on_ranks("fsdp_v2_ranks:three_ways_to_shard", 4, path=[release("0.21.0")])
    for version in ("v1", "v2"):
        assert seen[version]["losses"] == pytest.approx(seen["ddp"]["losses"], rel=1e-3)
        assert seen[version]["grad_norms"] == pytest.approx(seen["ddp"]["grad_norms"], rel=1e-2)


def test_fake_peers_read_nothing_uninitialised(tmp_path):
    """These widths leave padding in rank 0's shard, which deterministic mode fills with NaN."""
    flags = """--megatron-fsdp-version 2 --data-parallel-sharding-strategy optim_grads_params
    --multi-latent-attention --expert-model-parallel-size 2 --deterministic-mode
    --outer-dp-sharding-strategy optim --num-distributed-optimizer-instances 4 --qk-layernorm
    --hidden-size 32 --ffn-hidden-size 88 --moe-ffn-hidden-size 16 --moe-layer-freq [0,1]
    --num-attention-heads 2 --q-lora-rank 16 --kv-lora-rank 16 --qk-head-dim 16
    --qk-pos-emb-head-dim 8 --v-head-dim 16"""
    done = as_rank_0_of_8("0.21.0", f"{flags} {FP32}", tmp_path)
    assert done.returncode == 0, done.stderr
    (tmp_path / "train.log").write_text(done.stdout)
    log = scan_log(tmp_path / "train.log")
    assert list(log.iteration) == [1, 2]
    assert all(map(math.isfinite, [*log.lm_loss, *log.grad_norm]))
    assert log.arguments["world_size"] == "8"


def test_0_14_refuses_the_posted_flags_with_its_own_assertion(tmp_path):
    done = as_rank_0_of_8("0.14.0", "--data-parallel-sharding-strategy optim_grads", tmp_path)
    assert "bucket_size resolved to None" in done.stdout
    assert "assert self.ddp_config.overlap_grad_reduce" in done.stderr


def test_fake_peers_leave_every_sharding_the_same_routing(tmp_path):
    script = tmp_path / "print_routing.py"
    script.write_text(f"""import runpy, sys
from megatron.core.transformer.moe.router import TopKRouter
forward = TopKRouter.forward
def printing(*args, **kwargs):
    probabilities, routing = forward(*args, **kwargs)
    print("tokens for each expert", routing.sum(0).tolist())
    return probabilities, routing
TopKRouter.forward = printing
sys.path[0] = {str(DRIVER.parent)!r}
runpy.run_path({str(DRIVER)!r}, run_name="__main__")
""")
    flags = f"{FP32} --data-parallel-sharding-strategy optim_grads_params --megatron-fsdp-version"
    v1, v2 = (
        re.findall("tokens for each expert (.*)", done.stdout)
        for done in (as_rank_0_of_8("0.21.0", f"{flags} {n}", tmp_path, script) for n in (1, 2))
    )
    assert v1 == v2
    assert min(json.loads(v1[-1])) > 0
