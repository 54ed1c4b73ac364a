"""The battery for LU, Cholesky and matmul: each matrix is held to LAPACK's test ratio."""

import numpy as np
import pytest

from xla_linalg import linalg

from .support import families, ratios, targets
from .support.boundaries import at_boundaries
from .support.families import DTYPES, adjoint, eps, gaussian

TARGETS = targets.ARITHMETIC


def assert_slogdet(a, labels, sign, log):
    exact_sign, exact_log = ratios.exact_slogdet(a)
    assert (sign.dtype, log.dtype) == (a.dtype, a.real.dtype)
    ratios.assert_small(ratios.forward(a, abs(sign - exact_sign)), labels)
    # A logarithm can be no more exact than its own last place.
    ratios.assert_small(
        ratios.forward(a, abs(log - exact_log) / np.maximum(1, abs(exact_log))), labels
    )


@at_boundaries("inv")
def test_inv(target, dtype, n):
    a, labels = families.nonsingular(n, dtype)
    x = target.run(linalg.inv, a)
    assert x.dtype == dtype
    ratios.assert_small(ratios.inverse(a, x), labels)


@at_boundaries("inv", borrowed=True)
def test_inv_slogdet(target, dtype, n):
    a, labels = families.nonsingular(n, dtype)
    result = target.run(linalg.inv_slogdet, a)
    ratios.assert_small(ratios.inverse(a, result.inverse), labels)
    assert_slogdet(a, labels, result.sign, result.logabsdet)


def assert_solves(target, dtype, n, columns):
    a, labels = families.nonsingular(n, dtype)
    # A right-hand side in the range of the large singular values exposes a solve through inv.
    b = a @ gaussian((len(a), n, columns), dtype)
    x = target.run(linalg.solve, a, b)
    assert (x.shape, x.dtype) == (b.shape, b.dtype)
    ratios.assert_small(ratios.solution(a, b, x), labels)


@at_boundaries("solve")
def test_solve_one_column(target, dtype, n):
    assert_solves(target, dtype, n, 1)


@at_boundaries("inv", borrowed=True)
def test_solve_several_columns(target, dtype, n):
    assert_solves(target, dtype, n, 3)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("columns", [2, 4, 5, 8, 9, 16, 17, 32, 33, 128, 129, 300])
def test_solve_any_number_of_columns(target, dtype, columns):
    assert_solves(target, dtype, 3, columns)


@at_boundaries("det")
def test_slogdet(target, dtype, n):
    a, labels = families.nonsingular(n, dtype)
    assert_slogdet(a, labels, *target.run(linalg.slogdet, a))


@at_boundaries("det", borrowed=True)
def test_det(target, dtype, n):
    a, labels = families.nonsingular(n, dtype)
    _, log = ratios.exact_slogdet(a)
    det = target.run(linalg.det, a)
    limits = np.finfo(dtype)
    representable = (log > np.log(limits.tiny)) & (log < np.log(limits.max))
    error = abs(det[representable] / ratios.exact_det(a)[representable] - 1)
    ratios.assert_small(ratios.forward(a[representable], error), labels[representable])
    assert np.isinf(det[log > np.log(limits.max) + 2]).all()
    assert (det[log < np.log(limits.smallest_subnormal) - 20] == 0).all()


@at_boundaries("cholesky")
@pytest.mark.parametrize("upper", [False, True])
@targets.repeats(lambda target, n, upper, **_: "host" in target and n < 32 and upper == (n % 3 > 0))
def test_cholesky(target, dtype, n, upper):
    a, labels = families.positive_definite(n, dtype)
    factor = target.run(linalg.cholesky, a, upper=upper)
    lower = adjoint(factor) if upper else factor
    assert factor.dtype == dtype
    assert (np.triu(lower, 1) == 0).all()
    diagonal = np.diagonal(lower, 0, -2, -1)
    assert ((diagonal.real > 0) & (diagonal.imag == 0)).all()
    ratios.assert_small(ratios.reconstruction(a, lower, adjoint(lower)), labels)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        *((n, n, n) for n in (1, 2, 3, 4, 8, 13, 16, 31, 32, 33)),
        *[(4, 4, 1), (1, 32, 1), (32, 1, 32), (1, 7, 30), (19, 6, 2), (5, 33, 3), (32, 32, 1)],
    ],
)
def test_matmul(target, dtype, m, k, n):
    count = 301 if m * k * n < 100 else 11
    a, b = gaussian((count, m, k), dtype, 1), gaussian((count, k, n), dtype, 2)
    c = target.run(linalg.matmul, a, b)
    assert (c.shape, c.dtype) == ((count, m, n), dtype)
    ratios.assert_small(ratios.product(a, b, c))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [4, 33])
@pytest.mark.parametrize("power", [-5, -1, 0, 1, 2, 6, 7])
def test_matrix_power(target, dtype, n, power):
    a = np.linalg.qr(gaussian((5, n, n), dtype)).Q
    result = target.run(linalg.matrix_power, a, power)
    expected = np.linalg.matrix_power(a.astype(np.complex128), power)
    assert result.dtype == dtype
    ratios.assert_small(ratios.norm(result - expected) / (n * max(1, abs(power)) * eps(dtype)))
    if target.library == "jax":  # XLA takes the larger products.
        assert bool(target.launched) == target.has_kernels or n == 33 or power in (0, 1)
        return
    launches = {-5: 4, -1: 1, 0: 0, 1: 0, 2: 1, 6: 3, 7: 4}[power]
    if n == 4 and target.device == "cuda":
        launches = int(power != 1)  # A generated kernel does all but a plain copy.
    if n == 33 and not target.is_simd:
        launches = 2 * (power < 0)
    assert len(target.launched) == launches * target.has_kernels


@targets.only(targets.KERNELS + targets.SIMD + targets.JAX_KERNELS)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", [1, 4, 8, 16])
@pytest.mark.parametrize(
    "function", [linalg.inv, linalg.det, linalg.cholesky, linalg.solve, linalg.matmul]
)
@targets.repeats(lambda target, n, **_: "host" in target and n == 1)  # One lane, as for 4.
def test_bits_do_not_depend_on_the_batch(target, dtype, n, function):
    a = families.well_conditioned((67, n, n), dtype)
    operands = [a, a[::-1].copy()] if function in (linalg.solve, linalg.matmul) else [a]
    whole = target.run(function, *operands)
    for part in (slice(66, 67), slice(5, 40), 13):
        assert target.run(function, *(x[part] for x in operands)).tobytes() == whole[part].tobytes()
    strided = target.call(function, *(target.put(x)[::3] for x in operands))
    assert strided.tobytes() == whole[::3].tobytes()
