"""The kernel that weighs a gradient's terms makes the choices of the portable rule."""

import numpy as np
import pytest
import torch

from xla_linalg import linalg
from xla_linalg_backends.core.gap_weights import GAP_WEIGHTS
from xla_linalg_backends.torch import BACKEND

from ..support.families import adjoint, eps, gaussian
from .cases import on_kernels


def operands(rows, n, dtype, count=70):
    """Mix equal, unresolved, close and distant values with cancelled and real numerators."""
    rng, real = np.random.default_rng(0), np.finfo(dtype).dtype

    def one_of(*choices):
        return rng.choice(choices, (count, 1))

    values = np.tile(np.linspace(1, 2, n), (count, 1))
    values[:, :2] = one_of(0, 1) + np.array([0, 1]) * one_of(0, 3, 50, 1e4) * eps(dtype)
    turns = gaussian((count, n, n), dtype) * one_of(0, 1, 1, 1)[..., None]
    numerators = gaussian((count, rows, n), dtype, seed=1) * abs(turns[:, :1, :1])
    small = one_of(0, 0.1 * eps(dtype), 1)[..., None]
    numerators[:, :2, :2] *= small
    numerators[:, n : n + 2, :2] *= small
    gvalues = one_of(0, 1) + one_of(0, 0, 1) * gaussian((count, n), real)
    reals = values, gvalues, np.ones_like(values), abs(turns) + abs(adjoint(turns))
    return numerators.astype(dtype), turns.astype(dtype), *(x.astype(real) for x in reals)


@on_kernels
@pytest.mark.parametrize(
    ("dtype", "rows", "n", "options", "entry"),
    [
        ("float32", 3, 3, (True, True), "gap_weights"),
        ("float32", 7, 3, (True, True), "gap_weights"),
        ("float32", 8, 4, (False, True), "gap_weights"),
        ("complex128", 19, 9, (True, False), "gap_weights"),
        ("complex64", 33, 33, (True, True), "block_gap_weights"),
    ],
)
def test_it_agrees_with_the_portable_rule(target, dtype, rows, n, options, entry):
    arrays = [target.put(x) for x in operands(rows, n, dtype)]
    (weights,), codes = BACKEND.run(GAP_WEIGHTS, *arrays, options=options)
    (launch,) = target.launched
    assert launch.source.entry.startswith(f"xla_linalg_{entry}")
    (expected,), expected_codes = BACKEND.without_kernels.run(GAP_WEIGHTS, *arrays, options=options)
    assert torch.equal(codes, expected_codes)
    torch.testing.assert_close(weights, expected, equal_nan=True, atol=0, rtol=4 * eps(dtype))
    pair = weights[:, 0, 1]
    assert all(kind.any() for kind in (pair.isnan(), pair == 0, pair > 0))


@on_kernels
def test_a_backward_pass_takes_the_kernel(target):
    x = target.put(np.array([np.diag([1, 5, 5]), np.eye(3)], "float32")).requires_grad_()
    values, vectors = linalg.eigh(x)
    (gradient,) = torch.autograd.grad((vectors[..., 0].sum(-1) ** 2 + values.sum(-1)).sum(), x)
    assert sum("gap_weights" in launch.source.entry for launch in target.launched) == 1
    expected = [[1, -0.25, -0.25], [-0.25, 1, 0], [-0.25, 0, 1]]
    np.testing.assert_allclose(target.get(gradient[0]), expected, atol=4 * eps("float32"))
    assert gradient[1].isnan().all()
