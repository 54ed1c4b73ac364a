"""Tensors that need a gradient take our kernels, forward and backward."""

import pytest
import torch

from .cases import named, on_kernels

pytestmark = on_kernels
GENERATES = True

# The kernels of the forward pass, and those of the backward pass.
KERNELS = {
    "inv_slogdet": (["inv"], ["inv_slogdet_backward"]),
    "slogdet": (["det"], ["slogdet_backward"]),
    "det": (["det"], ["det_backward"]),
    "solve": (["solve"], ["solve_backward"]),
    "cholesky": (["cholesky"], ["cholesky_backward"]),
    "qr": (["qr"], ["qr_backward"]),
    # These two factor once.
    "solve-large": (["block_lu", "block_substitute"], ["block_substitute"]),
    "slogdet-large": (["block_lu", "lu_det"], ["block_substitute"]),
}


def assert_launched(target, kernels):
    entries = [launch.source.entry for launch in target.launched]
    target.launched.clear()
    assert len(entries) == len(kernels), entries
    assert all(kernel in entry for kernel, entry in zip(kernels, entries, strict=True)), entries


@pytest.mark.parametrize("case", named(*KERNELS), ids=str)
def test_both_passes_launch_kernels_and_are_right(target, case):
    forward, backward = KERNELS[case.name]
    tensors = case.tensors(target, "complex128")
    loss = case.loss(*tensors)
    assert_launched(target, forward)
    torch.autograd.grad(loss, tensors)
    assert_launched(target, backward)
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(case.loss, tensors, fast_mode=True)


@pytest.mark.parametrize("wrap", ["vmap", "compile"])
def test_a_mapped_or_compiled_call_is_one_launch(target, wrap):
    (case,) = named("inv_slogdet")
    tensors = case.tensors(target, "complex128", False)
    wrapped = {
        "vmap": torch.func.vmap(case),
        "compile": torch.compile(case.__call__, fullgraph=True, backend="aot_eager"),
    }[wrap]
    result = wrapped(*tensors)
    assert_launched(target, ["inv"])
    torch.testing.assert_close(result, case(*tensors), rtol=0, atol=0)
