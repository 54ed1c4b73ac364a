"""Long sums, and the second derivatives of norms."""

from functools import partial

import array_api_strict as strict
import dask.array as da
import jax
import mpmath
import numpy as np
import pytest
import torch

from xla_linalg import linalg

from ..support.families import eps
from ..support.targets import GPU_KERNELS, JAX_KERNELS, LIBRARY, only
from ..support.transforms import autograd, hessian

SIDE = 450
LONG = SIDE * SIDE
TENTH = float(np.float32(0.1))

# The function, the shape of its array of tenths, and the exact result.
SUMS = {
    **{
        f"order {order}, axis {axis}": (
            partial(linalg.vector_norm, axis=axis, ord=order),
            (LONG, 2) if axis == 0 else (2, LONG),
            TENTH * LONG ** (1 / order),
        )
        for order in (1, 2, 3, -1)
        for axis in (0, 1)
    },
    "Frobenius": (linalg.matrix_norm, (SIDE, SIDE), TENTH * SIDE),
    "transposed": (
        lambda x: linalg.matrix_norm(linalg.matrix_transpose(x)),
        (SIDE, SIDE),
        TENTH * SIDE,
    ),
    "column sums": (partial(linalg.matrix_norm, ord=1), (LONG, 2), TENTH * LONG),
    "vecdot": (lambda x: linalg.vecdot(x, x), (2, LONG), TENTH**2 * LONG),
    "vecdot down": (lambda x: linalg.vecdot(x, x, axis=-2), (LONG, 2), TENTH**2 * LONG),
    "vecdot broadcast": (lambda x: linalg.vecdot(x, x[0, :]), (2, LONG), TENTH**2 * LONG),
}
each_sum = pytest.mark.parametrize("name", SUMS)


def assert_no_drift(found, exact):
    np.testing.assert_allclose(found, exact, rtol=30 * eps("float32"))


@only(LIBRARY + GPU_KERNELS + JAX_KERNELS)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@each_sum
def test_a_long_sum_does_not_drift(target, name, dtype):
    function, shape, exact = SUMS[name]
    x = target.put(np.full(shape, TENTH, dtype))
    assert_no_drift(target.get(function(x)), exact)
    if target.library == "torch":
        assert_no_drift(target.get(function(x.requires_grad_())), exact)


@pytest.mark.parametrize("move", [partial(da.from_array, chunks=LONG // 3), strict.asarray])
@each_sum
def test_nor_does_it_in_other_arrays(move, name):
    function, shape, exact = SUMS[name]
    assert_no_drift(np.asarray(function(move(np.full(shape, TENTH, "float32")))), exact)


@only(LIBRARY + GPU_KERNELS)
def test_a_long_trace_does_not_drift(target):
    x = target.xp.broadcast_to(target.put(np.float32([TENTH, TENTH])), (LONG, LONG, 2))
    found = linalg.trace(target.xp.moveaxis(x, -1, 0))
    assert_no_drift(target.get(found), TENTH * LONG)


@only([*LIBRARY, "jax-cpu-simd"])
def test_a_long_contraction_does_not_drift(target):
    x = target.put(np.full((SIDE, SIDE), TENTH * 1j, "complex64"))
    assert_no_drift(target.get(linalg.tensordot(x, x)), -(TENTH**2) * LONG)


@only([*LIBRARY, "jax-cpu-simd", "jax-cpu-library"])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_the_qr_of_a_long_column_does_not_drift(target, dtype):
    x = np.full((LONG, 2), TENTH, dtype)
    q, r = target.run(linalg.qr, x)
    assert_no_drift(abs(q[:, 0]), 1 / SIDE)
    assert_no_drift(abs(r[0]), TENTH * SIDE)
    assert_no_drift(abs(target.run(linalg.geqrf, x)[0][0]), TENTH * SIDE)


@only([*LIBRARY, "jax-cpu-simd"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_thin_product_drifts_no_further_with_its_length(target, batch):
    x = np.full((*batch, LONG, 5), TENTH, "float32")
    np.testing.assert_allclose(target.run(linalg.matmul, x.mT, x), TENTH**2 * LONG, rtol=1e-4)


@only(["numpy-cpu-library", "numpy-cpu-simd", "torch-cpu-simd"])
@pytest.mark.parametrize("entry", [np.float32(TENTH), np.complex64(TENTH * 1j)])
def test_a_product_with_a_long_vector_drifts_no_further(target, entry):
    x, v = np.full((2, LONG, 5), entry), np.full(LONG, entry)
    scales = np.float32([1, 2, 4, 8, 16])
    x *= scales
    for found in (
        target.run(linalg.matmul, v, x),
        target.run(linalg.matmul, x.mT, v),
        target.run(linalg.tensordot, v, x[0], axes=1),
    ):
        np.testing.assert_allclose(found / scales, complex(entry) ** 2 * LONG, rtol=1e-4)


def power_norm(order):
    return lambda a: mpmath.fsum(abs(entry) ** order for entry in a) ** (mpmath.mpf(1) / order)


def values(a):
    return list(mpmath.svd_r(a, compute_uv=False))


# Each is smooth at a point with zeros or repeated singular values.
SMOOTH = {
    "2-norm": (linalg.vector_norm, power_norm(2), [1, 0]),
    "4-norm": (partial(linalg.vector_norm, ord=4), power_norm(4), [1, 2]),
    "Frobenius": (linalg.matrix_norm, power_norm(2), [1, 0]),
    "spectral": (partial(linalg.matrix_norm, ord=2), lambda a: max(values(a)), [3, 0]),
    "nuclear": (partial(linalg.matrix_norm, ord="nuc"), lambda a: sum(values(a)), [2, 2]),
    "cond": (linalg.cond, lambda a: max(values(a)) / min(values(a)), [3, 1]),
    "Frobenius cond": (
        partial(linalg.cond, p="fro"),
        lambda a: power_norm(2)(a) * power_norm(2)(a**-1),
        [2, 1],
    ),
    "nuclear cond": (
        partial(linalg.cond, p="nuc"),
        lambda a: sum(values(a)) * sum(values(a**-1)),
        [2, 2],
    ),
}


def exact_hessian(function, x):
    with mpmath.workdps(60):
        a, step = mpmath.matrix(x.tolist()), mpmath.mpf(10) ** -15
        moves = [mpmath.matrix(e.reshape(x.shape).tolist()) * step for e in np.eye(x.size)]

        def entry(d, e):
            corners = [function(a + d * i + e * j) * i * j for i in (1, -1) for j in (1, -1)]
            return float(sum(corners) / (4 * step**2))

        return np.array([[entry(d, e) for d in moves] for e in moves]).reshape(x.shape * 2)


@only(["torch-cpu-library", "torch-cpu-simd", "torch-cuda-kernels", *JAX_KERNELS])
@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_norm_has_its_second_derivative(target, name):
    function, exact, diagonal = SMOOTH[name]
    x = np.diag(diagonal).astype(float)
    expected, ways = exact_hessian(exact, x), [hessian(function)]
    ways += [partial(torch.autograd.functional.hessian, function)] * (target.library == "torch")
    for way in ways:
        np.testing.assert_allclose(target.evaluate(way, x), expected, atol=1e-13)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_it_has_it_at_any_scale_and_in_jax(scale):
    x, expected = np.float32([scale, 0]), [[0, 0], [0, 1]]
    found = torch.autograd.functional.hessian(linalg.vector_norm, torch.from_numpy(x))
    np.testing.assert_allclose(found.numpy() * scale, expected, atol=1e-6)
    found = jax.hessian(linalg.vector_norm)(jax.numpy.asarray(x))
    np.testing.assert_allclose(np.asarray(found) * scale, expected, atol=1e-6)


@only(["torch-cpu-library", "torch-cpu-simd", "jax-cpu-simd"])
@pytest.mark.parametrize("order", [2, 3, 4, 0.5])
def test_the_gradient_at_zero_is_zero(target, order):
    gradient = autograd(lambda x: linalg.vector_norm(x, axis=1, ord=order).sum())
    assert (target.evaluate(gradient, np.zeros((2, 3), "float32")) == 0).all()
