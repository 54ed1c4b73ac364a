"""matrix_exp against mpmath and SciPy, on each of its routes."""

import mpmath
import numpy as np
import pytest
import scipy.linalg

from xla_linalg import errstate, linalg

from .support import ratios, targets
from .support.calls import assert_failed_alone
from .support.families import adjoint, eps, extreme_scale, gaussian

WITH_KERNELS = ["numpy-host-kernels", "torch-cuda-kernels", "cupy-cuda-kernels"]
on_every_route = targets.only(
    ["numpy-cpu-library", "torch-cpu-simd", "torch-cuda-library", *WITH_KERNELS, *targets.JAX]
)

# A thread, some lanes, and a block. test_grid.py has the larger ones.
KERNELS = {
    (3, "float32"): "exponential",
    (3, "float64"): "exponential",
    (8, "complex64"): "exponential",
    (3, "complex128"): "exponential",
    (13, "float32"): "exponential",
    (17, "float64"): "exponential",
    (13, "complex128"): "block_exponential",
    (33, "float64"): "block_exponential",
    (53, "float32"): "block_exponential",
}


def families(n, dtype):
    """Neighbours need from none to ten squarings."""
    x = gaussian((n, n), np.result_type(dtype, np.float64)) / np.sqrt(n)
    rates = abs(x) * (1 - np.eye(n))
    named = {
        "tiny": x / extreme_scale(dtype),
        "small": x / 100,
        "fast_rotation": (x - adjoint(x)) * 300,
        "gaussian": x,
        "large": x * 20,
        "decaying": x - 40 * np.eye(n),
        "markov": (rates - np.diag(rates.sum(axis=1))) * 100,
        "jordan_block": np.eye(n, k=1) - 3 * np.eye(n),
        "triangular": np.triu(x) * 5,
    }
    return np.array(list(named.values())).astype(dtype), np.array(list(named))


def reference(a):
    double = a.astype(np.result_type(a, np.float64))
    if a.shape[-1] > 3:
        return scipy.linalg.expm(double)
    with mpmath.workdps(40):
        return np.array([mpmath.expm(mpmath.matrix(x)).tolist() for x in double], double.dtype)


def forward_ratios(a, result):
    """The condition number is at least the norm."""
    expected, size = reference(a), np.maximum(1, np.linalg.norm(a, 2, axis=(-2, -1)))
    error = ratios.norm(result - expected) / ratios.norm(expected)
    return error / (a.shape[-1] * eps(a.dtype) * size)


def launched(target):
    return [launch.source.entry for launch in target.launched]


def has_gpu_kernels(target):
    return target.route == "kernels"


@on_every_route
@pytest.mark.parametrize(("n", "dtype"), KERNELS)
def test_values(target, n, dtype):
    a, labels = families(n, dtype)
    result = target.run(linalg.matrix_exp, a)
    if has_gpu_kernels(target):
        (entry,) = launched(target)
        assert entry.startswith(f"xla_linalg_{KERNELS[n, dtype]}_{dtype}")
    ratios.assert_small(forward_ratios(a, result), labels)


@on_every_route
@pytest.mark.parametrize(("n", "dtype"), [(3, "float32"), (8, "complex64"), (13, "complex128")])
def test_each_matrix_has_its_own_scaling(target, n, dtype):
    a, _ = families(n, dtype)
    mixed = a.copy()
    mixed[1], mixed[4], mixed[6] = -np.finfo(dtype).max / 4 * np.eye(n), 0, np.inf
    result, clean = (target.run(linalg.matrix_exp, x) for x in (mixed, a))
    np.testing.assert_array_equal(result[[1, 4]], [np.zeros((n, n)), np.eye(n)])
    others = np.r_[0, 2, 3, 5:9]
    assert_failed_alone(result[others], clean[others], others == 6)


@on_every_route
@pytest.mark.parametrize(("n", "dtype"), [(3, "float32"), (33, "float64")])
def test_a_large_entry_that_does_not_grow_costs_only_its_cube_root(target, n, dtype):
    """Each squaring doubles the error. The norm would ask for 20, and the cube asks for 7."""
    a, expected = np.zeros((n, n), dtype), np.eye(n)
    a[:2, :2] = [[1, 1e6], [0, -1]]
    expected[:2, :2] = [[np.e, 1e6 * np.sinh(1)], [0, 1 / np.e]]
    np.testing.assert_allclose(target.run(linalg.matrix_exp, a), expected, rtol=2**7 * eps(dtype))


@on_every_route
def test_an_overflow_is_no_failure(target):
    a = np.float32([1, 1e3, 1e38])[:, None, None] * np.eye(3, dtype=np.float32)
    with errstate("raise"):
        result = target.run(linalg.matrix_exp, a)
    assert np.isfinite(result).all(axis=(1, 2)).tolist() == [True, False, False]
