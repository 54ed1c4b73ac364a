"""array-api-strict, which we know only through the standard."""

import math
from functools import partial
from types import ModuleType
from unittest.mock import patch

import array_api_strict as strict
import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, explain, linalg, namespace
from xla_linalg_backends import array_api

from ..support import ratios
from ..support.calls import CALLS, FALLIBLE, assert_all_nan, assert_close, directly, outputs
from ..support.families import gaussian, invertible, well_conditioned
from ..support.hard_eigenproblems import hard_eigenproblems

# Their vectors have a free phase, so they are judged by their residuals.
NOT_UNIQUE = {"eigh", "eigh_generalized", "eig", "svd", "schur"}
DEVICE = strict.Device("device1")  # It refuses to mix with the default one.


def on_strict(function, *args, **kwargs):
    moved = [strict.asarray(x, device=DEVICE) if isinstance(x, np.ndarray) else x for x in args]
    results = outputs(function(*moved, **kwargs))
    assert all(y.device == DEVICE for y in results)
    return tuple(np.from_dlpack(y.to_device(strict.Device())) for y in results)


def as_if_lazy(function, *args, **kwargs):
    with patch.object(array_api, "is_lazy_array", lambda x: True):
        return on_strict(function, *args, **kwargs)


eager_and_lazy = pytest.mark.parametrize("method", [on_strict, as_if_lazy])


@eager_and_lazy
@pytest.mark.parametrize("call", [x for x in CALLS if x.name not in NOT_UNIQUE], ids=str)
def test_results_are_those_for_numpy(method, call):
    arrays = call.arrays((2,), 3, "complex128")
    result, expected = call.on(method, arrays), call.on(directly, arrays)
    if call.name == "eigvals":
        result, expected = np.sort(result[0]), np.sort(expected)
    assert_close(result, expected)


@eager_and_lazy
def test_spectral_factors(method):
    a, h = gaussian((2, 3, 3), "complex128"), well_conditioned((2, 3, 3), "complex128")
    ratios.assert_small(ratios.eigenpairs(a, *method(linalg.eig, a)))
    ratios.assert_small(ratios.eigenpairs(h, *method(linalg.eigh, h)))
    u, s, vh = method(linalg.svd, a[:, :2], full_matrices=False)
    ratios.assert_small(ratios.reconstruction(a[:, :2], u * s[:, None], vh))


def test_lazy_matrix_functions_give_nan_where_they_cannot_answer():
    x = np.array([[[2.0, 1.0], [1.0, 2.0]], [[1.0, 2.0], [2.0, 1.0]], -1e20 * np.eye(2)])
    for function, failed in ((linalg.sqrtmh, [1, 2]), (linalg.matrix_exp, [2])):
        (y,) = as_if_lazy(function, x)
        assert np.isnan(y[failed]).all()
        assert_close(y[: failed[0]], function(x[: failed[0]]))


def test_generalized_eigenvectors_and_a_b_with_inf():
    a, b = (well_conditioned((2, 3, 3), "complex128", seed) for seed in (0, 1))
    b[1, 2, 0] = math.inf
    w, v = on_strict(linalg.eigh_generalized, a[0], b)
    assert_close(a[0] @ v[0], b[0] @ v[0] * w[0])
    assert_close(v[0].conj().T @ b[0] @ v[0], np.eye(3, dtype=complex))
    assert np.isnan(w[1]).all()
    assert np.isnan(v[1]).all()


@pytest.mark.parametrize("call", CALLS, ids=str)
@pytest.mark.parametrize(("batch", "n"), [((0,), 3), ((2,), 0)])
def test_empty_axes(call, batch, n):
    arrays = call.arrays(batch, n, "float32")
    assert_close(call.on(on_strict, arrays), call.on(directly, arrays))


@pytest.mark.parametrize("name", ["inv", "det", "eigh", "svd", "svdvals", "cholesky"])
def test_the_librarys_own_function_runs(monkeypatch, name):
    own, calls = getattr(strict.linalg, name), []
    monkeypatch.setattr(strict.linalg, name, lambda *a, **k: calls.append(a) or own(*a, **k))
    result = getattr(linalg, name)(strict.eye(2))
    assert len(calls) == 1
    assert getattr(result, "_fields", None) == getattr(own(strict.eye(2)), "_fields", None)
    assert explain(getattr(linalg, name), strict.eye(2)).route == f"array_api_strict:{name}"


def test_a_library_without_linalg():
    with strict.ArrayAPIStrictFlags(enabled_extensions=()):
        x = strict.eye(2)
        assert strict.all(linalg.matmul(x, x) == x)
        with pytest.raises(NotImplementedError, match=r"^array_api_strict has no linalg"):
            linalg.inv(x)


@pytest.mark.parametrize("call", FALLIBLE, ids=str)
def test_a_matrix_with_inf_fails_alone(call):
    arrays = call.arrays((2,), 3, "float64")
    clean = call.on(on_strict, arrays)
    arrays[0][1, 1, 1] = math.inf
    expected = outputs(call.on(directly, arrays))
    for y, good, bad in zip(call.on(on_strict, arrays), clean, expected, strict=True):
        assert_close(y[0], good[0])
        np.testing.assert_array_equal(y[1], bad[1])


@eager_and_lazy
@pytest.mark.parametrize("name", ["inv", "solve", "cholesky"])
def test_a_bad_pivot_is_found_and_fails_alone(method, name):
    x = well_conditioned((3, 3, 3), "complex128")
    x[1, 1, :] = x[1, :, 1] = 0
    arrays = [x, x[0]][: 1 + (name == "solve")]
    expected = getattr(linalg, f"{name}_ex")(*arrays)
    result, info = method(getattr(linalg, f"{name}_ex"), *arrays)
    assert info.tolist() == [0, 2, 0]
    assert_close(result[::2], expected.result[::2])
    assert_all_nan(result[1])
    with errstate("nan"):
        np.testing.assert_array_equal(method(getattr(linalg, name), *arrays)[0], result)
    for mode in ("raise", "defer", *["auto"] * (method is on_strict)):
        with pytest.raises(LinAlgError, match=r"matrix \[1\] .*pivot 2"), errstate(mode):
            method(getattr(linalg, name), *arrays)


@pytest.mark.parametrize("shape", [(2, 7, 4), (2, 4, 7)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_factors_that_the_standard_lacks_are_lapacks(shape, dtype):
    x, c = gaussian(shape, dtype), gaussian((*shape[:-1], 2), dtype)
    x[0, :, 0] = 0
    x[1, 1:, 0] = 0
    packed, tau = linalg.geqrf(x)
    for function, arrays in (
        (linalg.lu_factor, [x]),
        (linalg.geqrf, [x]),
        (linalg.orgqr, [packed, tau[:, :3]]),
        (linalg.orgqr, [packed, tau[:, :0]]),
        (linalg.ormqr, [packed, tau, c]),
        (partial(linalg.ormqr, adjoint=True), [packed, tau, c]),
    ):
        assert_close(on_strict(function, *arrays), function(*arrays))
    square = invertible((2, 7, 7), dtype)
    for adjoint in (False, True):
        solve, arrays = partial(linalg.lu_solve, adjoint=adjoint), linalg.lu_factor(square)
        assert_close(on_strict(solve, *arrays, square), solve(*arrays, square))


def test_spoiled_eigenvectors_are_corrected():
    a, labels = hard_eigenproblems(40, "float64")
    a = a[labels == "nearly_nilpotent"]
    assert ratios.eigenpairs(a, *np.linalg.eig(a)).max() > 30
    ratios.assert_small(ratios.eigenpairs(a, *on_strict(linalg.eig, a)))


def test_a_routine_that_the_library_lacks_runs_on_the_host(monkeypatch):
    monkeypatch.delattr(strict.linalg, "eig")
    a = gaussian((2, 3, 3), "float32")
    ratios.assert_small(ratios.eigenpairs(a, *on_strict(linalg.eig, a)))
    with pytest.raises(NotImplementedError, match=r"^eig: array_api_strict has no linalg\.eig"):
        as_if_lazy(linalg.eig, a)


@pytest.mark.parametrize(
    ("name", "upper"), [("eigvalsh", False), ("cholesky", False), ("cholesky", True)]
)
def test_a_lazy_library_reads_one_triangle(name, upper):
    function = partial(getattr(linalg, name), **({"upper": True} if upper else {}))
    x = well_conditioned((3, 3), "complex128")
    spoiled = x.copy()
    spoiled[(2, 0) if upper else (0, 2)] = math.nan
    assert_close(as_if_lazy(function, spoiled), function(x))


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("unit_diagonal", [False, True])
@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("shape", [(3,), (4, 1, 3, 2)])
def test_triangular_solves(upper, unit_diagonal, adjoint, shape):
    a, b = well_conditioned((2, 3, 3), "complex128"), gaussian(shape, "float64")
    for function in (
        partial(linalg.solve_triangular, upper=upper, unit_diagonal=unit_diagonal, adjoint=adjoint),
        lambda a, b: linalg.cholesky_solve(b, a, upper=upper),
        lambda a, b: linalg.cholesky_inverse(a, upper=upper),
    ):
        assert_close(on_strict(function, a, b), function(a, b))


@eager_and_lazy
def test_tolerances_are_relative(method):
    x, rtol = np.diag([1000, 100, 10.0]), np.array([0.5, 0.05, 0.005])

    def cut(x, rtol):
        solved = linalg.lstsq(x, x[0, :] + 1, rtol=rtol)
        return linalg.matrix_rank(x, rtol=rtol), linalg.pinv(x, rtol=rtol), *solved

    assert_close(method(cut, x, rtol), cut(x, rtol))


@pytest.mark.parametrize("p", [None, 1, "nuc"])
def test_a_singular_matrix_has_an_infinite_condition(p):
    (y,) = on_strict(linalg.cond, np.diag([1.0, 0.0]), p)
    assert y == math.inf


@eager_and_lazy
def test_a_wrong_shape_gets_our_error(method):
    with pytest.raises(ValueError, match=r"^inv: .*\(2, 3\): not square"):
        method(linalg.inv, np.ones((2, 3)))


def test_mixed_libraries():
    with pytest.raises(
        TypeError, match=r"^solve: .*one library, but got array_api_strict and numpy"
    ):
        linalg.solve(strict.eye(2), np.eye(2))


def test_a_library_that_we_have_never_heard_of():
    library = ModuleType("unheard_of")
    library.__getattr__ = partial(getattr, np)

    class Array:
        ndim, device = 2, "cpu"

        def __init__(self, values):
            self.values, self.shape, self.dtype = values, values.shape, values.dtype

        def __array_namespace__(self, api_version=None):
            return library

    library.reshape = lambda x, shape: x.values.reshape(shape)
    library.matmul = lambda a, b: Array(a.values @ b.values)
    x = Array(np.full((2, 2), 3.0))
    assert namespace(x).matmul(x, x).values.tolist() == [[18, 18], [18, 18]]
    x.shape = (None, 2)
    with pytest.raises(ValueError, match=r"^matmul: needs known sizes"):
        linalg.matmul(x, x)
