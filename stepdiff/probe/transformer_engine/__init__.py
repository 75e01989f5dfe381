"""Stands in for Transformer Engine in the dry world, so that Megatron's own path through it runs.

Its layers allocate, save for the backward pass, communicate and free what those of the release
`VERSION` do on Hopper, without FP8. They compute nothing. What is not modelled raises CannotRunDry,
or is named in the run as not predicted.

It covers linear layers, norms, grouped experts, fused and unfused attention under each kind of
context parallelism, the fused rope, router, permutations and cross-entropy, and `FusedAdam`.
Megatron's Triton fusions and Apex's gradient accumulation only allocate too.
"""

import contextlib
import enum
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

from stepdiff.probe.plan import Plan
from stepdiff.probe.transformer_engine import (
    attention,
    fuser,
    fusions,
    kernels,
    linear,
    norm,
    optimizer,
    routing,
    state,
)

VERSION = "2.18.0"
NOTE = f"layers that allocate as those of Transformer Engine {VERSION} do on Hopper"
PYTORCH = "transformer_engine.pytorch"
Names = dict[str, Any]


def install(plan: Plan) -> None:
    """Come before an installed Transformer Engine, which cannot run without a GPU."""
    sys.meta_path.insert(0, _Importer(plan))


class _Importer:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.modules = plan, _modules(plan)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if any(f"{module}.".startswith(f"{name}.") for module in self.modules):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self.modules.get(module.__name__, {}))
        if module.__name__ == "transformer_engine":
            self.plan.note(NOTE)
            for name in self.modules:  # the real package imports all its parts too
                __import__(name)


def _modules(plan: Plan) -> dict[str, Names]:
    """Return what each module holds. A name that the real release lacks is left out here too."""
    parts = _layers() | _switches(plan) | _stubs()
    public = {name: value for names in parts.values() for name, value in names.items()}
    recipes = "DelayedScaling Float8CurrentScaling Float8BlockScaling MXFP8BlockScaling"
    return {
        "transformer_engine": {"__version__": VERSION},
        "transformer_engine.common.recipe": {
            **_of(state, "Format Recipe"),
            **_subclasses(state.Recipe, f"{recipes} NVFP4BlockScaling CustomRecipe"),
        },
        PYTORCH: public,
        **{f"{PYTORCH}.{part}": names for part, names in parts.items()},
        f"{PYTORCH}.ops": {
            **_of(fuser, "Sequential BasicLinear GroupedLinear"),
            **_of(norm, "LayerNorm RMSNorm"),
            **_subclasses(fuser.Activation, "GELU ReLU SiLU"),
            **_subclasses(fuser.GatedActivation, "GEGLU ReGLU SwiGLU"),
            **_subclasses(fuser.ScaledActivation, "ScaledSwiGLU ScaledClampedQGeGLU"),
            **_refusing(
                "FusibleOperation Linear Bias ScaledSReLU AllReduce ReduceScatter MakeExtraOutput",
                "the operation fuser's ",
            ),
        },
        "transformer_engine_torch": {
            **_of(state, "thd_get_partitioned_indices"),
            "DType": enum.Enum("DType", "kFloat8E4M3 kFloat8E5M2 kFloat4E2M1"),
        },
        # Megatron's output layer accumulates its gradient with Apex, by default.
        "fused_weight_gradient_mlp_cuda": dict.fromkeys(
            ("wgrad_gemm_accum_fp32", "wgrad_gemm_accum_fp16"),
            lambda x, dy, out: kernels.general_gemm(x, dy, layout="NT", out=out, accumulate=True),
        ),
    }


def _layers() -> dict[str, Names]:
    permutations = "moe_permute moe_permute_with_probs moe_permute_and_pad_with_probs moe_unpermute"
    sorts = "moe_sort_chunks_by_index moe_sort_chunks_by_index_with_probs"
    routers = "fused_topk_with_score_function fused_compute_score_for_moe_aux_loss"
    return {
        "module.base": _of(linear, "TransformerEngineBaseModule get_dummy_wgrad"),
        "module.linear": _of(linear, "Linear"),
        "module.layernorm_linear": _of(linear, "LayerNormLinear"),
        "module.grouped_linear": _of(linear, "GroupedLinear"),
        "module.layernorm": _of(norm, "LayerNorm"),
        "module.rmsnorm": _of(norm, "RMSNorm"),
        "module.fp8_padding": _of(fusions, "Fp8Padding Fp8Unpadding"),
        "attention": _of(attention, "DotProductAttention"),
        "attention.rope": _of(fusions, "apply_rotary_pos_emb apply_fused_qkv_rotary_pos_emb"),
        "cross_entropy": _of(fusions, "parallel_cross_entropy"),
        "cpp_extensions": _of(kernels, "general_gemm"),
        "permutation": _of(routing, f"{permutations} {sorts}"),
        "router": _of(routing, f"{routers} fused_moe_aux_loss"),
        "optimizers": {
            **_of(optimizer, "FusedAdam multi_tensor_applier multi_tensor_l2norm"),
            "multi_tensor_scale": optimizer.multi_tensor_scale,
            "multi_tensor_scale_tensor": optimizer.multi_tensor_scale,
            "FusedSGD": torch.optim.SGD,
        },
        "distributed": {
            **_of(state, "checkpoint CudaRNGStatesTracker"),
            "get_all_rng_states": lambda: state.all_rng_states,
            "activation_recompute_forward": lambda **phase: contextlib.nullcontext(),
            "is_fp8_activation_recompute_enabled": bool,
        },
    }


def _switches(plan: Plan) -> dict[str, Names]:
    """Return the features that the layers accept, and run without."""

    def ignoring(feature: str, result: Any = None) -> Callable[..., Any]:
        # Megatron looks for the named parameters in the signature.
        def switch(
            enabled: Any = True,
            *args: Any,
            recipe: Any = None,
            preserve_high_precision_init_val: bool = False,
            **kwargs: Any,
        ) -> Any:
            if enabled:
                plan.note(f"not predicted: {feature}")
            return result

        return switch

    nothing: Any = contextlib.nullcontext()
    nothing.inside_context = False  # Megatron asks this of the offloading context
    names = "autocast fp8_autocast fp8_model_init quantized_model_init"
    quantization = dict.fromkeys(names.split(), ignoring("FP8", nothing))
    quantization |= _of(state, "FP8GlobalStateManager")
    return {
        "fp8": quantization,
        "quantization": quantization,
        "cpu_offload": {
            "get_cpu_offload_context": ignoring("offloading", (nothing, lambda tensor: tensor))
        },
        "module.base": {
            **_layers()["module.base"],
            "initialize_ub": ignoring("overlap of tensor-parallel communication"),
            "UserBufferQuantizationMode": enum.Enum("UserBufferQuantizationMode", "NONE FP8"),
        },
    }


def _stubs() -> dict[str, Names]:
    """Return what Megatron and Bridge import in any case, and use only if asked to."""
    graphs = "make_graphed_callables save_fp8_tensors restore_fp8_tensors"
    float8 = _refusing("Float8Tensor Float8Quantizer")
    # Megatron 0.20 makes one of these as it is imported.
    mxfp8 = {"MXFP8Quantizer": lambda *args, **kwargs: None} | _refusing("MXFP8Tensor")
    quantized = _refusing("QuantizedTensor")
    return {
        "tensor": quantized,
        "quantized_tensor": quantized,
        "float8_tensor": float8,
        "tensor.float8_tensor": float8,
        "tensor.mxfp8_tensor": mxfp8,
        "graph": _refusing(f"{graphs} set_capture_start set_capture_end"),
        "utils": _refusing("make_weak_ref"),
        "transformer": _refusing("TransformerLayer MultiheadAttention LayerNormMLP"),
    }


def _of(module: ModuleType, names: str) -> Names:
    return {name: getattr(module, name) for name in names.split()}


def _subclasses(base: type, names: str) -> Names:
    return {name: type(name, (base,), {}) for name in names.split()}


def _refusing(names: str, prefix: str = "") -> Names:
    """Return classes that can be inherited from and tested for, but that refuse to be made."""

    def refusal(name: str) -> Names:
        return {"__new__": lambda *args, **kwargs: kernels.refuse(prefix + name)}

    return {name: type(name, (), refusal(name)) for name in names.split()}
