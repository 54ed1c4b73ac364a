"""Random programs, fused against unfused, in values and in gradients."""

import numpy as np
import pytest
import torch

import xla_linalg
from xla_linalg_backends.core.dtypes import DOUBLE_OF_SINGLE

from ..support import targets
from ..support.families import gaussian
from .programs import random_program
from .reference import without_kernels


def run(function, tensors, count=lambda: 0):
    """Return the results and the gradients, and the number of kernels that each took."""
    tensors, start = [x.requires_grad_() for x in tensors], count()
    outputs = function(*tensors)
    middle = count()
    weights = [
        torch.asarray(gaussian(tuple(y.shape), "complex64", 7 + i), device=y.device)
        for i, y in enumerate(outputs)
    ]
    weights = [
        (g if y.is_complex() else g.real).to(y.dtype) for g, y in zip(weights, outputs, strict=True)
    ]
    gradients = torch.autograd.grad(outputs, tensors, weights, materialize_grads=True)
    return [y.numpy(force=True) for y in (*outputs, *gradients)], (middle - start, count() - middle)


def compare(target, program):
    """Fused may be no further from the result in double precision than a few times unfused is."""
    arrays = program.arrays()
    wide = DOUBLE_OF_SINGLE.get(program.dtype, program.dtype)
    with without_kernels():
        plain, _ = run(program, [torch.tensor(x) for x in arrays])
        exact, _ = run(program, [torch.tensor(x.astype(wide)) for x in arrays])
    with xla_linalg.errstate("nan"):
        fused = xla_linalg.fuse(program)
        found, kernels = run(fused, [*map(target.put, arrays)], target.launched.__len__)
    for y, unfused, reference in zip(found, plain, exact, strict=True):
        assert (y.shape, y.dtype) == (unfused.shape, unfused.dtype)
        rounding = np.finfo(y.dtype).eps * max(1, abs(reference).max())
        assert abs(y - reference).max() <= 8 * abs(unfused - reference).max() + 100 * rounding
    # A sum over the batch takes a second launch.
    sums_a_gradient = program.has_shared_input and exact[-1].any()
    assert kernels == (1 + program.sums_batch, 1 + sums_a_gradient), f"kernels: {kernels}"


@targets.only(["torch-host-kernels", "torch-cuda-kernels"])
@pytest.mark.parametrize("seed", range(2))
def test_values_and_gradients(target, seed):
    compare(target, random_program(seed))
