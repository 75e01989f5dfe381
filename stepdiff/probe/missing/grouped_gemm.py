"""torch's grouped GEMM, where Transformer Engine's needs a newer cuBLAS than the machine has.

The op fuser's grouped linear layers call cuBLAS without asking for its version, and fail if it is
older than 13.4 on Hopper, or than 13.3 on Blackwell.
"""

import functools
from typing import Any

import torch

from stepdiff.probe.plan import Plan

NOTE = "torch's grouped GEMM for that of cuBLAS 13.4"


def stand_in(gemm: Any, plan: Plan) -> None:
    original = getattr(gemm, "general_grouped_gemm_for_grouped_tensor", None)
    if original is None or gemm.tex.get_cublasLt_version() >= 130400:
        return

    @functools.cache
    def has_its_own() -> bool:
        is_blackwell = torch.cuda.get_device_capability() >= (10, 0)
        return is_blackwell and gemm.tex.get_cublasLt_version() >= 130300

    def grouped_gemm(a: Any, b: Any, out: Any, *, layout: str = "TN", **options: Any) -> Any:
        # Whatever is not covered here ends in Transformer Engine's own error.
        is_scaled = any(options.get(name) is not None for name in ("alpha", "beta"))
        if has_its_own() or is_scaled or b.quantizer is not None:
            return original(a, b, out, layout=layout, **options)
        plan.note(NOTE)
        if workspace := getattr(gemm, "_get_grouped_cublas_workspace", None):
            workspace(
                b.rowwise_data.device.index, layout
            )  # unused, but part of a real run's memory
        accumulate, bias, scale = map(options.get, ("accumulate", "bias", "bias_scale"))
        multiply(a, b, out, layout, bool(accumulate), bias, scale)
        return out

    gemm.general_grouped_gemm_for_grouped_tensor = grouped_gemm


def multiply(
    a: Any, b: Any, out: Any, layout: str, accumulate: bool, bias: Any = None, scale: Any = None
) -> None:
    """`layout` is in cuBLAS's column-major terms: TN is a forward pass, NN gives the input's
    gradient and NT the weights'. `b` holds the experts' rows, one expert after another."""
    ends = b.first_dims.cumsum(0, dtype=torch.int32)
    rows = _rows(b)
    if layout == "NT":
        result = torch._grouped_mm(rows.t(), _rows(a), ends)
    else:
        weights = torch.stack(a) if isinstance(a, list) else _by_expert(a)
        result = torch._grouped_mm(rows, weights.mT if layout == "TN" else weights, ends)
    if bias is not None:
        row_numbers = torch.arange(len(rows), device=rows.device, dtype=torch.int32)
        expert = torch.bucketize(row_numbers, ends[:-1], right=True)
        biases = bias.rowwise_data.view(bias.num_tensors, -1)[expert]
        result += biases if scale is None else biases * scale[:, None]
    targets = out if isinstance(out, list) else [out.rowwise_data.view_as(result)]
    values = result.unbind() if isinstance(out, list) else [result]
    # Through `.data`: like cuBLAS, this must leave autograd's version counters alone.
    write = torch._foreach_add_ if accumulate else torch._foreach_copy_
    write([target.data for target in targets], values)


def _rows(grouped: Any) -> torch.Tensor:
    return grouped.rowwise_data.view(grouped.logical_shape)


def _by_expert(weights: Any) -> torch.Tensor:
    return _rows(weights).unflatten(0, (weights.num_tensors, -1))
