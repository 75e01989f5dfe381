"""Which of Megatron-LM's flags a run without a GPU, a corpus or a checkpoint has to change.

Every flag that is given here is known to each release from 0.14 to 0.21.
"""

import re
from typing import NamedTuple

from stepdiff.records.launch import Value


class Replacement(NamedTuple):
    reason: str
    dropped: re.Pattern[str]  # matches names, without the dashes
    given: dict[str, Value]


def _any_of(names: str) -> re.Pattern[str]:
    return re.compile("|".join(names.split()))


GPU = Replacement(
    "what needs a GPU or Transformer Engine",
    _any_of(
        """.*fp[48].* first-last-layers-bf16 num-layers-at-(start|end)-in-bf16 .*kitchen.*
        .*cuda-graph.* (use-)?te-.* use-transformer-engine-op-fuser use-fused-.* fused-.*
        use-flash-attn flash-.* attention-backend apply-layernorm-1p qk-clip.* rmsnorm-impl
        log-max-attention-logit cross-entropy-fusion-impl mla-down-proj-fusion
        .*grouped-(gemm|tensor|weight|bias).* moe-(permute|router)-fusion.* moe-router-padding-.*
        moe-.*(deepep|hybridep|ncclep|flex|megakernel|paged-stash).* moe-expert-rank-capacity-factor
        use-precision-aware-optimizer main-(grads|params)-dtype exp-avg(-sq)?-dtype .*offload.*
        overlap-cpu-optimizer-.* (delay|defer)-.*wgrad-compute overlap-.*wgrad
        overlap-moe-expert-parallel-comm ep-overlap-.* tp-comm-.* .*nccl.* .*sharp.*
        fsdp-manual-registration high-priority-.* symmetric-ar-type use-ring-exchange-p2p
        pipeline-model-parallel-comm-backend cp-comm-type
        hierarchical-context-parallel-sizes (hybrid|dynamic)-context-parallel
        log-(energy|straggler) enable-ft-package inprocess-.* gpu-sniff-test-interval"""
    ),
    {
        "transformer-impl": "local",
        "no-rope-fusion": True,
        "no-persist-layer-norm": True,
        "no-masked-softmax-fusion": True,
        "no-gradient-accumulation-fusion": True,
    },
)
DATA = Replacement(
    "data and tokenizer",
    _any_of(
        """.*data(-args|-cache)?-path per-dataset-sequences-path object-storage-cache-path split
        dataloader-(fast-cache-load|defer-npy-index-mmap) fim-.* sft.* (full|multiple)-validation.*
        tokenizer-.* tiktoken-.* null-tokenizer-.* (vocab|merge)-file padded-vocab-size"""
    ),
    {
        "mock-data": True,
        "tokenizer-type": "NullTokenizer",
        # Some releases add one for the end token. A prime is padded to the same size either way.
        "vocab-size": "1021",
        "num-workers": "0",
    },
)
SCHEDULE = Replacement(
    "schedule, evaluation and checkpoints",
    _any_of(
        """train-samples lr-(decay|warmup|wsd)-.* rampup-batch-size step-.*-schedule eval-.*
        phase-transition-iterations exit-(interval|on-missing-checkpoint) load pretrained-checkpoint
        save finetune async-save use-persistent-ckpt-worker non-persistent-.* moe-use-upcycling"""
    ),
    {
        "train-iters": "100",  # the probe stops it after the setting's `steps`
        "lr-decay-style": "constant",
        "eval-iters": "0",
        "eval-interval": "1000",
    },
)
# These count layers or stages one by one, and so hold only for the model's own depth.
BY_STAGE = _any_of(
    """pipeline-model-parallel-layout decoder-(first|last)-pipeline-num-layers
    account-for-(embedding|loss)-in-pipeline-split"""
)
BY_LAYER = _any_of(
    """(moe-layer|no-rope|linear-attention|window-attn-skip)-freq hybrid-.*-(pattern|ratio)
    csa-compress-ratios"""
)
INTERLEAVED = _any_of(".*virtual.*(stage|rank) pipeline-model-parallel-layout")
NEEDS_MORE_THAN_TWO_RANKS = _any_of(
    """.*virtual.*(stage|rank) overlap-param-gather-with-optimizer-step overlap-p2p-.*
    .*num-distributed-optimizer-instances .*outer-dp-sharding-strategy enable-full-sharding-in-hsdp
    (expert-)?tensor-parallel-(size|num-.*) distribute-saved-activations"""
)
# Megatron refuses the first of a pair beside the second, yet its GPT-3 example has had both pairs.
CONTRADICTIONS = {
    "step-batch-size-schedule": "global-batch-size",
    "rampup-batch-size": "train-iters",
}
