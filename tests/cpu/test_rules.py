"""The calls that are one node of autograd on the CPU, against their parts."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from xla_linalg import errstate, explain, linalg

from ..fusion.reference import without_kernels
from ..support.families import eps, gaussian

TARGETS = ["torch-cpu-simd"]
GENERATES = True
N = 20


def power(n):
    return lambda x: linalg.matrix_power(x / N**0.5 + 2 * torch.eye(N), n)


def inverse(upper):
    return lambda x: linalg.cholesky_inverse(x / N + torch.eye(N), upper=upper)


def solution(a, b):
    return linalg.lstsq(a, b)[0]


@pytest.mark.parametrize(
    ("function", "shapes", "node"),
    [
        (power(6), [(2, N, N)], "MatrixPower"),
        (inverse(True), [(N, N)], "CholeskyInverse"),
        (linalg.cond, [(2, N, 5)], "Cond"),
        (linalg.tensordot, [(100, 90), (100, 90)], "Tensordot"),
        (linalg.tensordot, [(2, 100, 90), (100, 90, 3)], "Tensordot"),
        (solution, [(2, 17, 70), (2, 17, 2)], "FullRankLstsq"),
    ],
)
def test_two_derivatives_are_those_of_the_parts(target, function, shapes, node):
    def results():
        y = function(*tensors)
        turn = 1 + 1j if y.is_complex() else 2
        first = torch.autograd.grad(y, tensors, y.detach() * turn, retain_graph=True)
        again = torch.autograd.grad(y, tensors, y * turn, create_graph=True)
        return y, *first, *torch.autograd.grad(again, tensors, first)

    arrays = [gaussian(shape, "complex128", seed) for seed, shape in enumerate(shapes)]
    tensors = [target.put(x).requires_grad_() for x in arrays]
    found = results()
    assert found[0].grad_fn.name() == f"XlaLinalg{node}Backward"
    # Under these hooks, lstsq takes its parts too.
    with without_kernels(), torch.autograd.graph.save_on_cpu():
        expected = results()
    assert expected[0].grad_fn.name() != found[0].grad_fn.name()
    for y, z in zip(found, expected, strict=True):
        assert_close(y, z, rtol=0, atol=1e-12 * z.abs().max().item())


@pytest.mark.parametrize("function", [power(6), inverse(False), linalg.cond])
def test_a_failed_matrix_that_the_loss_leaves_out_gets_zero(target, function):
    x = target.put(gaussian((2, N, N), "complex128"))
    x[1, 1, 0] = torch.nan
    with errstate("nan"):
        (found,) = torch.autograd.grad(function(x.requires_grad_())[0].real.sum(), x)
    assert found[0].isfinite().all()
    assert not found[1].any()


@pytest.mark.parametrize(("rows", "n"), [(1, 700), (3, 100)])
def test_a_long_tensordot_does_not_drift(target, rows, n):
    a, b = torch.full((rows, n, 701), 0.1), torch.ones(n, 701)
    assert explain(linalg.tensordot, a, b).route == "lapack:matmul"
    assert_close(linalg.tensordot(a, b), torch.full((rows,), 70.1 * n), rtol=1e-5, atol=0)


@pytest.mark.parametrize(("m", "n"), [(9, 11), (60, 1)])
def test_nor_does_a_thin_product_that_is_left_to_torch(target, m, n):
    a, b = torch.full((m, 300_000), 0.1), torch.ones(300_000, n)
    assert explain(linalg.matmul, a, b).route == "torch:matmul"
    assert_close(linalg.matmul(a, b), torch.full((m, n), 3e4), rtol=1e-4, atol=0)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_wide_system_keeps_the_digits_of_its_small_columns(target, dtype):
    units = np.where(np.arange(60) < 10, 1e-6, 1).astype("float32")
    a, b = gaussian((18, 60), dtype) * units, gaussian((18, 2), dtype, 1)
    assert explain(linalg.lstsq, *map(target.put, (a, b))).route == "lapack:lstsq"
    x, _, rank, values = target.call(linalg.lstsq, *map(target.put, (a, b)))
    expected = np.linalg.lstsq(a.astype(complex), b)
    assert rank == 18
    assert abs((x - expected[0]) / units[:, None]).max() < 4 * eps(dtype)
    np.testing.assert_allclose(values, expected[3], rtol=10 * eps(dtype))
