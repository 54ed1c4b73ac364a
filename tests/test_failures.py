"""A failed matrix fails alone, with an exact code, on every route."""

from functools import partial

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg
from xla_linalg_backends import registry

from .support import targets
from .support.calls import FALLIBLE, assert_all_nan, assert_close, assert_failed_alone, outputs
from .support.families import DTYPES, gaussian, invertible, well_conditioned

TARGETS = targets.ARITHMETIC
SIZES = [1, 4, 8, 17, 33]


def with_zero_columns(a):
    """Spoil the first, a middle and the last pivot of three matrices, and return their codes."""
    a, n = a.copy(), a.shape[-1]
    codes = np.zeros(len(a), np.int32)
    for matrix, column in ((0, 0), (3, n // 2), (len(a) - 1, n - 1)):
        a[matrix, :, column] = 0
        codes[matrix] = column + 1
    return a, codes


@targets.with_vendor
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("columns", [None, 0, 1, 3])
def test_zero_pivot(target, dtype, n, columns):
    good = invertible((9, n, n), dtype)
    bad, codes = with_zero_columns(good)
    bad[5, -1, 0], codes[5] = np.inf, n + 1
    function = linalg.inv_ex if columns is None else linalg.solve_ex
    others = [] if columns is None else [gaussian((9, n, columns), dtype)]
    with errstate("raise"):
        result, info = target.run(function, bad, *others)
    np.testing.assert_array_equal(info, codes, strict=True)
    clean, clean_info = target.run(function, good, *others)
    np.testing.assert_array_equal(clean_info, 0 * codes, strict=True)
    assert_failed_alone(result, clean, codes != 0)


@targets.with_vendor
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", SIZES)
def test_singular_is_no_failure_for_determinants(target, dtype, n):
    good = invertible((9, n, n), dtype)
    bad, codes = with_zero_columns(good)
    bad[4, n // 2], codes[4] = 0, 1
    singular = codes != 0
    with errstate("raise"):
        det, (sign, log) = target.run(linalg.det, bad), target.run(linalg.slogdet, bad)
    np.testing.assert_array_equal(det, np.where(singular, 0, target.run(linalg.det, good)))
    np.testing.assert_array_equal(sign == 0, singular)
    np.testing.assert_array_equal(log == -np.inf, singular)
    with errstate("nan"):
        result, clean = (target.run(linalg.inv_slogdet, x) for x in (bad, good))
    assert_failed_alone(result, clean, singular)


@targets.only(targets.KERNELS + targets.SIMD + targets.JAX_KERNELS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [4, 8])
def test_proportional_rows_cancel_exactly(target, dtype, n):
    a = gaussian((50, n, n), dtype)
    a[:, 1] = a[:, -1] * np.resize([1, -1, 2, -0.5, 8], (50, 1))
    assert (target.run(linalg.inv_ex, a).info > 0).all()


@targets.with_vendor
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("upper", [False, True])
def test_not_positive_definite(target, dtype, n, upper):
    good = well_conditioned((9, n, n), dtype)
    bad, codes = good.copy(), np.zeros(9, np.int32)
    for matrix, k, pivot in ((0, 0, -1), (3, n // 2, 0), (6, n - 1, 0), (8, n - 1, -1)):
        bad[matrix, k], bad[matrix, :, k] = 0, 0
        bad[matrix, k, k], codes[matrix] = pivot, k + 1
    result, info = target.run(linalg.cholesky_ex, bad, upper=upper)
    np.testing.assert_array_equal(info, codes, strict=True)
    assert_failed_alone(result, target.run(linalg.cholesky, good, upper=upper), codes != 0)


@targets.only(targets.KERNELS + targets.SIMD + targets.JAX_KERNELS)
@pytest.mark.parametrize(("n", "dtype"), [(3, "float32"), (8, "complex64")])
def test_lu_tells_a_non_finite_entry_anywhere_from_an_overflow(target, n, dtype):
    entries = np.eye(n * n, dtype=bool).reshape(-1, n, n)
    starts = gaussian((n, n), dtype), np.zeros((n, n), dtype), np.eye(n, dtype=dtype)
    bad = np.concatenate([np.where(entries, x, a) for x in (np.nan, np.inf) for a in starts])
    assert (target.run(linalg.inv_ex, bad).info == n + 1).all()
    overflowing = np.eye(n, dtype=dtype)
    overflowing[:2, :2] = [[3e38, 3e38], [-3e38, 3e38]]
    assert target.run(linalg.inv_ex, np.stack([overflowing] * 2)).info.max() <= n


def test_an_indefinite_matrix_that_overflows_still_fails(target):
    a = np.array([[1e-30, 0, 1e30], [0, 1, 0], [1e30, 0, 1]], np.float32)
    result, info = target.run(linalg.cholesky_ex, a)
    assert info == 3
    assert_all_nan(result)


@targets.with_vendor
@pytest.mark.parametrize("call", FALLIBLE, ids=str)
@pytest.mark.parametrize(("n", "dtype"), [(3, "float32"), (8, "complex64"), (33, "float64")])
def test_non_finite_input_gives_nan_there_alone(target, call, n, dtype):
    good, *others = call.arrays((8,), n, dtype)
    bad = good.copy()
    corner = (0, -1) if (call.options or {}).get("upper") else (-1, 0)
    bad[0, 0, 0], bad[2, -1, -1], bad[3][corner], bad[7] = np.nan, np.inf, -np.inf, np.nan
    bad[4] = np.diag(np.r_[np.ones(n - 1), np.nan])
    bad[5][corner] = complex(0, np.nan) if dtype == "complex64" else np.nan
    failed = ~np.isfinite(bad).all(axis=(1, 2))
    result, clean = (call.on(target.run, [x, *others]) for x in (bad, good))
    for y, expected in zip(outputs(result), outputs(clean), strict=True):
        if y.dtype.kind == "i" and call.name in ("lu_factor", "ldl_factor", "qr_pivoted"):
            assert (y[failed] == np.arange(n) + (call.name != "qr_pivoted")).all()
        elif y.dtype.kind == "i":
            assert (y[failed] == (-1 if call.name in ("matrix_rank", "lstsq") else n + 1)).all()
        else:
            assert_all_nan(y[failed])
        assert_close(y[~failed], expected[~failed])
    if not call.name.endswith("_ex"):
        with errstate("raise"), pytest.raises(LinAlgError, match="NaN or inf") as raised:
            call.on(target.run, [bad, *others])
        assert raised.value.indices == ((0,), (2,), (3,), (4,), (5,), (7,))
        assert str(raised.value).startswith(f"{call.name}: matrix [0]")


@pytest.mark.parametrize("call", FALLIBLE, ids=str)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_lone_non_finite_matrix(target, call, value):
    a, *others = call.arrays((), 3, "float32")
    first = outputs(call.on(target.run, [np.full_like(a, value), *others]))[0]
    assert first == -1 if call.name == "matrix_rank" else np.isnan(first).all()


@targets.with_vendor
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", [4, 17, 33])
@pytest.mark.parametrize("garbage", [np.nan, np.inf, 3e38])
def test_the_other_triangle_is_not_read(target, dtype, n, garbage):
    a = well_conditioned((3, n, n), dtype) / 1e10
    lower_only = np.where(np.tri(n, dtype=bool), a, garbage).astype(dtype)
    upper_only = np.where(np.tri(n, dtype=bool).T, a, garbage).astype(dtype)
    with errstate("raise"):
        for function, x, options in (
            (linalg.cholesky, lower_only, {}),
            (linalg.cholesky, upper_only, {"upper": True}),
            (linalg.eigvalsh, lower_only, {}),
            (linalg.eigh, lower_only, {}),
        ):
            results = (outputs(target.run(function, y, **options)) for y in (x, a))
            for y, expected in zip(*results, strict=True):
                np.testing.assert_array_equal(y, expected)


@targets.with_vendor
@pytest.mark.parametrize("n", [4, 17, 33])
def test_a_non_finite_right_hand_side_spoils_its_own_column(target, n):
    a, good = invertible((3, n, n), "float32"), gaussian((3, n, 3), "float32")
    b = good.copy()
    b[1, 0, 0], b[2, -1, 2] = np.nan, np.inf
    spoiled = ~np.isfinite(b).all(axis=1, keepdims=True).repeat(n, axis=1)
    x, info = target.run(linalg.solve_ex, a, b)
    assert not info.any()
    np.testing.assert_array_equal(~np.isfinite(x), spoiled)
    np.testing.assert_array_equal(x[~spoiled], target.run(linalg.solve, a, good)[~spoiled])


@targets.only([name for name in targets.without_jax(targets.ALL) if name.endswith("library")])
def test_a_matrix_that_does_not_converge_fails_alone(target, monkeypatch):
    """No known input defeats every LAPACK, so the routines are made to refuse marked matrices."""
    routines = registry.find(type(target.put(0.0))).routines

    def refusing(routine, name, x, **options):
        if (x == 77).any():
            raise routines.convergence_error("did not converge")
        return routine(name, x, **options)

    good = well_conditioned((2, 3, 4, 4), "float64")
    clean = target.run(linalg.eigh, good)
    for way in ("linalg", "by_numpy"):
        monkeypatch.setattr(routines, way, partial(refusing, getattr(routines, way)))
    bad = good.copy()
    bad[0, 1] = bad[1, 2] = 77 * np.eye(4)
    failed = bad[..., 0, 0] == 77
    with errstate("nan"):
        result = target.run(linalg.eigh, bad)
    assert_all_nan(result.eigenvectors[failed])
    assert_close(result.eigenvalues[~failed], clean.eigenvalues[~failed])
    with errstate("raise"), pytest.raises(LinAlgError, match="did not converge") as raised:
        target.run(linalg.eigh, bad)
    assert raised.value.indices == ((0, 1), (1, 2))
