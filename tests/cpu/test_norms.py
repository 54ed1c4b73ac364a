"""The extension's 2-norms, and their gradients as one node."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from xla_linalg import explain, linalg

from ..support import targets
from ..support.families import DTYPES, eps, extreme_scale, gaussian

TARGETS = ["numpy-cpu-baseline", "torch-cpu-simd"]
on_torch = targets.only(TARGETS[1:])


def norms(target, x, **options):
    assert explain(linalg.vector_norm, x, **options).route == "cpu:norm"
    return target.call(linalg.vector_norm, x, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [1, 3, 9, 70, 1100, 70_001])
def test_every_length_at_every_scale(target, dtype, length):
    x, scale = gaussian((3, length), dtype), extreme_scale(dtype)
    scales = np.array([1 / scale, 1, scale / 1024], x.real.dtype)
    expected = np.linalg.norm(x.astype(np.clongdouble), axis=-1)
    found = norms(target, target.put(x * scales[:, None]), axis=-1)
    assert found.dtype == scales.dtype
    np.testing.assert_allclose(found / scales, expected.astype(float), rtol=4 * eps(dtype))
    found = norms(target, target.put((x * scales[:, None]).T.copy()), axis=0)
    np.testing.assert_allclose(found / scales, expected.astype(float), rtol=4 * eps(dtype))


@pytest.mark.parametrize("length", [2, 100, 40_000])
def test_zero_inf_nan_and_subnormal_numbers(target, length):
    x = np.zeros((5, length))
    x[1:, 0], x[1:, -1] = [3e-320, -np.inf, np.nan, np.inf], [4e-320, 1, 1, np.nan]
    expected = [0, 5e-320, np.inf, np.nan, np.nan]
    np.testing.assert_allclose(norms(target, target.put(x), axis=1), expected, rtol=1e-3)
    np.testing.assert_allclose(norms(target, target.put(x.T + 0j), axis=0), expected, rtol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("axis", [0, 2, (1, 2)])
def test_the_columns_of_wide_matrices(target, dtype, axis):
    x = gaussian((2, 3, 4, 700), dtype)[..., :600]
    found = norms(target, target.put(np.pad(x, [(0, 0)] * 3 + [(1, 0)]))[..., 1:], axis=axis)
    np.testing.assert_allclose(found, (abs(x) ** 2).sum(axis) ** 0.5, rtol=4 * eps(dtype))


def test_axes_may_lie_in_any_order(target):
    x = gaussian((3, 4, 1, 5, 6), "complex64")
    view = target.xp.permute_dims(target.put(x), (4, 1, 2, 3, 0))[:, ::2]
    for axes, keepdims in (((0,), False), ((3, 0, 2), True), ((), False)):
        squares = abs(x.transpose(4, 1, 2, 3, 0)[:, ::2]) ** 2
        found = norms(target, view, axis=axes, keepdims=keepdims)
        np.testing.assert_allclose(found, squares.sum(axes, keepdims=keepdims) ** 0.5, rtol=1e-6)
    assert explain(linalg.vector_norm, view, axis=3).route != "cpu:norm"
    assert explain(linalg.norm, view[:, 0, 0, :, 0], ord=2).route != "cpu:norm"


@on_torch
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 1, (1, 2)])
def test_the_gradient_is_one_node(target, dtype, axis, keepdims):
    def norm(x):
        return linalg.vector_norm(x, axis=axis, keepdims=keepdims)

    x = target.put(gaussian((2, 2, 3), dtype)).requires_grad_()
    assert type(norm(x).grad_fn).__name__ == "XlaLinalgNormBackward"
    assert torch.autograd.gradcheck(norm, x, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(norm, x, check_fwd_over_rev=True, fast_mode=True)


@on_torch
def test_gradients_at_zero_and_near_the_ends_of_the_range(target):
    for scale in (0, 1e-38, 1, 1e37):
        x = (torch.tensor([[3.0, 4], [0, 1]]) * torch.tensor([[scale], [1]])).requires_grad_()
        (gradient,) = torch.autograd.grad(linalg.vector_norm(x, axis=1), x, torch.full((2,), 1e3))
        assert_close(gradient, torch.tensor([[600.0 * bool(scale), 800 * bool(scale)], [0, 1000]]))


@on_torch
def test_the_number_of_threads_changes_no_bit(target, monkeypatch):
    monkeypatch.setattr("xla_linalg_backends.cpu.tuning.LEAST_SHARED_ENTRIES", 1)
    x, before = target.put(gaussian((1200, 300), "float32")), torch.get_num_threads()
    found = []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append([norms(target, x).tobytes(), norms(target, x, axis=1).tobytes()])
    finally:
        torch.set_num_threads(before)
    assert found[0] == found[1]
