from types import SimpleNamespace

import pytest
import torch

from stepdiff.probe.missing import grouped_gemm
from stepdiff.probe.plan import Plan

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
COUNTS, SPARE_ROWS, WIDTH_IN, WIDTH_OUT = [16, 0, 32], 16, 16, 24


def random(*shape):
    """Small whole numbers, so that bf16 gives every sum exactly."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-2, 3, shape, generator=generator).to(DEVICE, torch.bfloat16)


def grouped(tensor):
    return SimpleNamespace(
        rowwise_data=tensor.view(-1),
        logical_shape=tensor.flatten(0, -2).shape,
        first_dims=torch.tensor(COUNTS, device=DEVICE),
        num_tensors=len(COUNTS),
        quantizer=None,
    )


def by_expert(rows):
    return rows[: sum(COUNTS)].split(COUNTS)


@pytest.fixture
def operands():
    rows = sum(COUNTS) + SPARE_ROWS
    return random(rows, WIDTH_IN), random(len(COUNTS), WIDTH_OUT, WIDTH_IN), random(rows, WIDTH_OUT)


@pytest.mark.parametrize("pack", [list, grouped])
def test_the_forward_pass_and_the_gradient_of_its_input(operands, pack):
    x, weights, dy = operands
    y, dx, bias = torch.empty_like(dy), torch.empty_like(x), random(len(COUNTS), WIDTH_OUT)
    grouped_gemm.multiply(pack(weights), grouped(x), grouped(y), "TN", False, grouped(bias))
    grouped_gemm.multiply(pack(weights), grouped(dy), grouped(dx), "NN", False)
    for expert, weight in enumerate(weights):
        assert torch.equal(by_expert(y)[expert], by_expert(x)[expert] @ weight.T + bias[expert])
        assert torch.equal(by_expert(dx)[expert], by_expert(dy)[expert] @ weight)


@pytest.mark.parametrize("pack", [list, grouped])
@pytest.mark.parametrize("accumulate", [False, True])
def test_the_gradient_of_the_weights(operands, pack, accumulate):
    x, weights, dy = operands
    gradients = torch.ones_like(weights, dtype=torch.float32)
    torch.full_like(weights, torch.nan)  # so that memory that is not written shows
    grouped_gemm.multiply(grouped(x), grouped(dy), pack(gradients), "NT", accumulate)
    for gradient, rows, of_output in zip(gradients, by_expert(x), by_expert(dy), strict=True):
        assert torch.equal(gradient, (of_output.T @ rows).float() + accumulate)


@pytest.mark.parametrize(
    ("cublas", "gpu", "is_real"),
    [(130400, (9, 0), True), (130300, (9, 0), False), (130300, (10, 0), True)],
)
def test_a_new_enough_cublas_is_used(operands, monkeypatch, cublas, gpu, is_real):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: gpu)
    gemm = SimpleNamespace(
        tex=SimpleNamespace(get_cublasLt_version=lambda: cublas),
        general_grouped_gemm_for_grouped_tensor=lambda *args, **kwargs: "cuBLAS",
    )
    plan = Plan(folder="", devices="each", peers="real", ranks=1, steps=3)
    grouped_gemm.stand_in(gemm, plan)
    x, weights, y = operands
    result = gemm.general_grouped_gemm_for_grouped_tensor(list(weights), grouped(x), grouped(y))
    assert (result == "cuBLAS") == is_real
    assert plan.stand_ins == ([] if is_real else [grouped_gemm.NOTE])
