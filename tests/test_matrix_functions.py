"""Functions of a Hermitian matrix, polar factors and generalized eigenproblems."""

from functools import cache, partial

import mpmath
import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.transform import Rotation

from xla_linalg import LinAlgError, errstate, linalg

from .support import families, ratios, targets
from .support.calls import assert_close, assert_failed_alone, outputs
from .support.families import adjoint, eps, gaussian, well_conditioned

pytestmark = targets.only(
    ["numpy-cpu-library", "torch-cpu-simd", *targets.GPU_KERNELS, *targets.JAX_KERNELS]
)

sizes = pytest.mark.parametrize(
    ("n", "dtype"),
    [(1, "float32"), (3, "float32"), (3, "complex128"), (8, "complex64"), (33, "float64")],
)


def double(x):
    return x.astype(np.result_type(x, np.float64))


def with_eigenvalues(rows, dtype):
    q = np.linalg.qr(gaussian((len(rows[0]),) * 2, np.result_type(dtype, np.float64))).Q
    return (q * np.array(rows)[:, None] @ adjoint(q)).astype(dtype)


@cache
def with_spectra(family, n, dtype):
    """Return a family, and its eigenpairs in extended precision: from mpmath, or else SciPy."""
    a, labels = family(n, dtype)
    if n > 3:
        return a, labels, *map(ratios.wide, scipy.linalg.eigh(double(a)))
    with mpmath.workdps(40):
        pairs = [mpmath.eigh(mpmath.matrix(x)) for x in double(a)]
    values = np.array([list(w) for w, _ in pairs], float)
    vectors = np.array([v.tolist() for _, v in pairs], double(a).dtype)
    return a, labels, ratios.wide(values), ratios.wide(vectors)


def moderate(n, dtype):
    a, labels = families.hermitian(n, dtype)
    kept = abs(a).max(axis=(1, 2)) < 100
    return a[kept], labels[kept]


def power(p, family=families.positive_definite, floor=None):
    def value(w):
        return np.maximum(w, -np.inf if floor is None else floor) ** np.longdouble(p)

    def slope(w):
        return p * np.maximum(w, -np.inf if floor is None else floor) ** (p - 1)

    return lambda x: linalg.powmh(x, p, floor=floor), family, value, slope


# The function, its family, and the function of a number with its derivative.
FUNCTIONS = {
    "sqrtmh": (linalg.sqrtmh, families.positive_definite, np.sqrt, lambda w: 0.5 / np.sqrt(w)),
    "logmh": (linalg.logmh, families.positive_definite, np.log, np.reciprocal),
    "expmh": (linalg.expmh, moderate, np.exp, np.exp),
    "inverse_root": power(-0.5),
    "inverse": power(-1),
    "cube_root": power(1 / 3),
    "cube": power(3, moderate),
    "positive_part": power(1, families.hermitian, floor=0.0),
    "whitening": power(-0.5, moderate, floor=0.25),
}


@sizes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_a_hermitian_matrix(target, name, n, dtype):
    function, family, value, slope = FUNCTIONS[name]
    a, labels, w, v = with_spectra(family, n, dtype)
    result = target.run(function, np.where(np.tri(n, dtype=bool), a, np.nan))
    np.testing.assert_array_equal(result, adjoint(result))
    error = ratios.norm(result - v * value(w)[:, None] @ adjoint(v))
    allowed = abs(value(w)).max(axis=1) + abs(slope(w)).max(axis=1) * ratios.norm(a)
    ratios.assert_small(error / (n * eps(dtype) * allowed + np.finfo(dtype).tiny), labels)


@sizes
def test_the_root_of_a_singular_matrix(target, n, dtype):
    x = gaussian((50, n, max(1, n // 3)), dtype)
    x[0] = 0
    a = x @ adjoint(x)
    with errstate("raise"):
        root = target.run(linalg.sqrtmh, a)
    ratios.assert_small(ratios.reconstruction(a, root, root))


@pytest.mark.parametrize(
    ("name", "extra", "failed", "cause"),
    [
        ("sqrtmh", (), [1, 2], "is not positive semidefinite"),
        ("powmh", (1.5,), [1, 2], "is not positive semidefinite"),
        ("logmh", (), [1, 2, 3, 4], "is not positive definite"),
        ("powmh", (-0.5,), [1, 2, 3, 4], "is not positive definite"),
        ("powmh", (-2,), [3], "is singular"),
    ],
)
@pytest.mark.parametrize(("n", "dtype"), [(3, "float32"), (3, "complex128")])
def test_a_matrix_outside_the_domain_fails_alone(target, name, extra, failed, cause, n, dtype):
    function, good = getattr(linalg, name), well_conditioned((6, n, n), dtype)
    a = good.copy()
    a[1:3] = with_eigenvalues([[-200 * eps(dtype), 1, 1], [-3, -2, -1]], dtype)
    a[3], a[4] = np.diag([1, 0, 2]), np.diag([1, -eps(dtype), 2])
    mask = np.isin(np.arange(6), failed)
    with errstate("nan"):
        result = target.run(function, a, *extra)
    clean = target.run(function, np.where(mask[:, None, None], good, a), *extra)
    assert_failed_alone(result, clean, mask)
    assert np.isfinite(result[~mask]).all()
    message = rf"^{name}: matrix \[{failed[0]}\] {cause}"
    for mode in ("raise", "defer") + ("auto",) * target.raises_by_default:
        with pytest.raises(LinAlgError, match=message) as raised, errstate(mode):
            target.run(function, a, *extra)
        assert raised.value.indices == tuple((i,) for i in failed)


def test_the_zeroth_power_still_fails_for_nan(target):
    a = np.float32([np.diag([-1, 0, 2]), np.diag([1, np.nan, 2])])
    result = target.run(linalg.powmh, a, 0)
    assert_failed_alone(result, np.array([np.eye(3)] * 2), np.array([False, True]))


@pytest.mark.parametrize(
    ("p", "floor", "error", "message"),
    [
        ("2", None, TypeError, "p must be a real number"),
        (1j, None, TypeError, "p must be a real number"),
        (np.inf, None, ValueError, "p must be finite"),
        (2, np.nan, ValueError, "floor must be a number"),
        (2, [0.1], TypeError, "floor must be a real number"),
    ],
)
def test_a_bad_power_or_floor(target, p, floor, error, message):
    with pytest.raises(error, match=f"^powmh: {message}"):
        target.run(linalg.powmh, np.eye(2), p, floor=floor)


@pytest.mark.parametrize(
    ("m", "n", "dtype"),
    [(3, 3, "float32"), (8, 8, "complex64"), (7, 3, "complex128"), (5, 33, "float64")],
)
def test_polar(target, m, n, dtype):
    a, labels = families.rectangular(m, n, dtype)
    u, h = target.run(linalg.polar, a)
    assert (u.shape, h.shape[1:]) == (a.shape, (n, n))
    np.testing.assert_array_equal(h, adjoint(h))
    ratios.assert_small(ratios.reconstruction(a, u, h), labels)
    ratios.assert_small(ratios.orthonormality(u if m >= n else adjoint(u)), labels)
    expected = np.array([scipy.linalg.polar(x)[1] for x in double(a)])
    ratios.assert_small(ratios.values(a, h.reshape(-1, n * n), expected.reshape(-1, n * n)), labels)


@sizes
def test_nearest_rotation(target, n, dtype):
    a, labels = families.rectangular(n, n, dtype)
    rotation = target.run(linalg.nearest_rotation, a)
    assert rotation.dtype == a.real.dtype
    ratios.assert_small(ratios.orthonormality(rotation), labels)
    assert (np.linalg.det(rotation) > 0).all()
    # No rotation has a greater inner product with A than this sum.
    unit, _ = ratios.unit_scaled(a.real)
    values = scipy.linalg.svdvals(unit)
    values[:, -1] *= np.linalg.slogdet(unit).sign
    shortfall = abs(values.sum(axis=1) - (rotation * unit).sum(axis=(1, 2)))
    ratios.assert_small(shortfall / (n * eps(dtype)), labels)


def test_nearest_rotation_aligns_points_as_scipy_does(target):
    moved, points = gaussian((2, 9, 20, 3), "float64")
    expected = [Rotation.align_vectors(*x)[0].as_matrix() for x in zip(moved, points, strict=True)]
    assert set(np.linalg.slogdet(moved.mT @ points).sign) == {-1, 1}
    assert_close(target.run(linalg.nearest_rotation, moved.mT @ points), np.array(expected))


@sizes
def test_generalized_eigenproblems(target, n, dtype):
    b, labels = families.positive_definite(n, dtype)
    a = np.resize(moderate(n, dtype)[0], b.shape)
    a[labels == "near_underflow"] /= families.extreme_scale(dtype)
    lower = [np.where(np.tri(n, dtype=bool), x, np.nan) for x in (a, b)]
    w, v = target.run(linalg.eigh_generalized, *lower)
    assert (np.diff(w) >= 0).all()
    # Reducing by b's factor is stable only up to the norm of its inverse.
    unit, size = ratios.unit_scaled(b)
    inverse_norm = ratios.norm(np.linalg.inv(unit)) / size
    rounding = n * eps(dtype) * inverse_norm
    gram, reduced = (adjoint(ratios.wide(v)) @ ratios.wide(x) @ ratios.wide(v) for x in (b, a))
    ratios.assert_small(ratios.norm(gram - np.eye(n)) / (rounding * size), labels)
    allowed = rounding * (ratios.norm(a) + abs(w).max(axis=1) * size) + np.finfo(dtype).tiny
    ratios.assert_small(ratios.norm(reduced - np.eye(n) * w[:, None]) / allowed, labels)
    expected = scipy.linalg.eigvalsh(double(a), double(b))
    for values in (w, target.run(linalg.eigvalsh_generalized, *lower)):
        ratios.assert_small(abs(values - expected).max(axis=1) / allowed, labels)


@pytest.mark.parametrize("function", [linalg.eigh_generalized, linalg.eigvalsh_generalized])
def test_a_bad_b_fails_every_pencil_that_shares_it(target, function):
    a, good = well_conditioned((2, 1, 3, 3), "float32"), well_conditioned((4, 3, 3), "float32", 1)
    b, failed = good.copy(), np.array([[False, True, False, True]] * 2)
    b[1], b[3, 2, 0] = np.diag([1, -1, 1]), np.inf
    run = partial(target.run, function, a)
    with errstate("nan"):
        assert_failed_alone(run(b), run(good), failed)
    message = rf"^{function.__name__}: matrix \[0, 1\] has a b that is not positive def.*pivot 2"
    with pytest.raises(LinAlgError, match=message) as raised, errstate("raise"):
        run(b)
    assert raised.value.indices == ((0, 1), (0, 3), (1, 1), (1, 3))
    for y, lone in zip(
        outputs(run(good)), outputs(target.run(function, a[1, 0], good[2])), strict=True
    ):
        assert_close(y[1, 2], lone)
    with pytest.raises(ValueError, match=r"for a and \(2, 2\) for b: n is both 3 and 2"):
        run(np.eye(2))
