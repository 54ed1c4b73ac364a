"""matrix_exp and its derivative on stiff, triangular and badly scaled matrices."""

from functools import cache

import array_api_strict as strict
import dask.array as da
import mpmath
import numpy as np
import pytest
import scipy.linalg
import torch

from xla_linalg import accelerate, linalg

from ..support import targets
from ..support.families import gaussian
from ..support.transforms import pulled_back
from .reference import assert_within_a_digit, exactly, relative_error

WITH_KERNELS = ["numpy-host-kernels", *targets.GPU_KERNELS]
on_every_route = targets.only([*targets.LIBRARY, "torch-cuda-library", *WITH_KERNELS, *targets.JAX])

MOLER = [[0, 1e-8, 0], [-(2e10 + 4e8 / 6), -3, 2e10], [200 / 3, 0, -200 / 3]]
# Moler and Van Loan (2003), Ward (1977), and Al-Mohy and Higham (2009).
CLASSICS = [
    np.diag([-1e8, -1]),
    [[-1, 0], [1, -1e8]],
    MOLER,
    [[1, 1e14], [0, -1]],
    [[-1, 2, 1e14], [0, -2, 3], [0, 0, 0.5]],
    [[-1, 1e3, 1e7], [0, -1, 1e3], [0, 0, -1e7]],
    [[1 + 1e-5, 1], [0, 1 - 1e-5]],
    [[-49, 24], [-64, 31]],
    [[4, 2, 0], [1, 4, 1], [1, 1, 4]],
    [[-131, 19, 18], [-390, 56, 54], [-387, 57, 52]],
]


def generator(rates):
    return rates - np.diag(rates.sum(axis=1))


def stiff(n):
    rng = np.random.default_rng(n)
    order, units = rng.permutation(n), 10 ** rng.uniform(-7, 7, n)
    decays = generator(np.diag(10 ** rng.uniform(-2, 8, n - 1), 1))
    up, down = 10 ** rng.uniform(-1, 3, (2, n - 1))
    return [
        decays,
        decays[np.ix_(order, order)],
        generator(np.diag(up, 1) + np.diag(down, -1)),
        generator(rng.uniform(size=(n, n)) * np.logspace(-1, 6, n)[:, None]),
        rng.normal(size=(n, n)) * units[:, None] / units,
        np.eye(n, k=1) - np.eye(n),
    ]


def padded(a, n):
    return np.pad(a, (0, n - len(a)))


def expm(a):
    return exactly(mpmath.expm, a)


@cache
def cases(order, dtype):
    """Return matrices of one order, their exponentials, and SciPy's errors."""
    a = np.array([padded(x, order) for x in CLASSICS + stiff(order)]).astype(dtype)
    exact = np.array([expm(x) for x in a])
    with np.errstate(all="ignore"):
        return a, exact, errors_of_peer(scipy.linalg.expm(a), exact)


def errors(result, exact):
    """Of each matrix's worst entry, relative to that entry unless it is near underflow."""
    scale = np.maximum(abs(exact), np.finfo(result.dtype).tiny * 1e8)
    return relative_error(result, exact, scale).max(axis=(-2, -1))


def errors_of_peer(result, exact):
    """Where SciPy has no digit left, or NaN, we must still have three."""
    found = errors(result, exact)
    return np.where(found < 0.1, found, 1e-4)


def assert_accurate(function, n, dtype):
    """A larger matrix has the same corner, and zeros elsewhere."""
    order = min(n, 6)
    a, exact, peer_errors = cases(order, dtype)
    result = function(np.array([padded(x, n) for x in a]))[:, :order, :order]
    assert_within_a_digit(errors(result, exact), peer_errors, dtype)


@on_every_route
@pytest.mark.parametrize(
    ("n", "dtype"),
    [(3, "float32"), (3, "float64"), (8, "complex64"), (13, "float32"), (33, "float64")],
)
def test_each_entry_is_as_accurate_as_scipys(target, n, dtype):
    assert_accurate(lambda a: target.run(linalg.matrix_exp, a), n, dtype)
    assert len(target.launched) == target.has_kernels


@on_every_route
def test_lone_matrices(target):
    assert_accurate(lambda a: np.array([target.run(linalg.matrix_exp, x) for x in a]), 3, "float32")
    moler = target.run(linalg.matrix_exp, np.float32(MOLER))
    assert moler[1, 0] == pytest.approx(-5.743e6, rel=1e-4)


def test_on_dask():
    assert_accurate(lambda a: linalg.matrix_exp(da.from_array(a, 5)).compute(), 3, "float32")


def test_through_the_standard():
    assert_accurate(lambda a: np.from_dlpack(linalg.matrix_exp(strict.asarray(a))), 3, "float32")


@on_every_route
def test_fast_phases_on_a_diagonal(target):
    exponents = np.array([1e9j, 1j - 1, -1e8])
    result = target.run(linalg.matrix_exp, np.diag(exponents))
    assert_within_a_digit(relative_error(result, np.diag(np.exp(exponents))), 0, "complex128")


@cache
def gradient_cases(dtype):
    a = cases(3, dtype)[0]
    weights = gaussian(a.shape, dtype)
    blocks = np.block([[a.mT, weights], [0 * a, a.mT]])
    exact = np.array([expm(x) for x in blocks])[:, :3, 3:]
    # SciPy's own error varies tenfold with the order of the rows, and with the processor's BLAS.
    peer_errors = []
    for order in (np.arange(6), np.array([1, 0, 2, 4, 3, 5])):
        with np.errstate(all="ignore"):
            found = scipy.linalg.expm(blocks[:, order][..., order])[:, order][..., order]
            peer_errors.append(errors_of_peer(found[:, :3, 3:], exact))
    return a, weights, exact, np.maximum(*peer_errors)


@targets.only([name for name in targets.TORCH if "simd" not in name] + targets.JAX_KERNELS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_entry_of_the_gradient(target, dtype):
    a, weights, exact, peer_errors = gradient_cases(dtype)
    gradient = target.evaluate(pulled_back(linalg.matrix_exp), a, weights)
    assert_within_a_digit(errors(gradient, exact), peer_errors, dtype)


def test_a_derivative_through_a_gradient_of_zero():
    """That is how `torch.autograd.functional.jvp` works."""
    a, direction = torch.tensor([[-1.0, 0], [1, -1e8]]), torch.full((2, 2), 1e-6)
    _, tangent = torch.autograd.functional.jvp(linalg.matrix_exp, a, direction)
    exact = expm(np.kron(np.eye(2), a.numpy()) + np.kron(np.eye(2, k=1), direction.numpy()))[:2, 2:]
    assert_within_a_digit(errors(tangent.numpy(), exact), 0, "float32")


@pytest.mark.parametrize(("batch", "n"), [((), 2), ((3,), 2), ((), 33)])
def test_accelerate_serves_a_stiff_matrix_at_any_size(batch, n):
    x = torch.zeros(*batch, n, n)
    x[..., :2, :2] = torch.tensor([[-1, 0], [1, -1e8]])
    with accelerate("torch") as served:
        found = torch.linalg.matrix_exp(x)
        torch.linalg.matrix_exp(x / 1e8)  # At order 33 torch is as fast, and as accurate.
    assert served.calls["matrix_exp"] == 1 + (n == 2)
    np.testing.assert_allclose(found[..., 0, 0], np.exp(-1), rtol=1e-6)
