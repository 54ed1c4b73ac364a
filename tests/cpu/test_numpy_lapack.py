"""NumPy's LU factors and triangular solves, by the OpenBLAS of its wheel and by the loops."""

import numpy as np
import pytest

from xla_linalg import errstate, linalg
from xla_linalg_backends.core.fallback.in_place_factors import InPlaceFactors
from xla_linalg_backends.numpy import lapack

N = 100  # beyond the kernels
DTYPES = ("float32", "float64", "complex64", "complex128")
VIEWS = {
    "rows": lambda x: x,
    "columns": lambda x: x.mT.copy().mT,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
}


@pytest.fixture(params=["lapack", "loops"])
def route(request, monkeypatch):
    """Take one route, and make the other fail."""
    if request.param == "loops":
        monkeypatch.setattr(lapack, "is_available", lambda: False)
        monkeypatch.delattr(lapack, "_routine")
    elif np.show_config("dicts")["Build Dependencies"]["blas"]["name"] != "scipy-openblas":
        pytest.skip("this NumPy has another BLAS")
    else:
        for name in ("lu_factor", "solve_triangular", "_origins"):
            monkeypatch.setattr(InPlaceFactors, name, None)


def gaussian(shape, dtype):
    x, y = np.random.default_rng(0).standard_normal((2, *shape))
    return (x + 1j * y if "complex" in dtype else x).astype(dtype)


def assert_product(a, x, b):
    eps = np.finfo(x.dtype).eps
    a, x = a.astype(complex), x.astype(complex)
    error, size_of_a, size_of_x = (np.linalg.matrix_norm(y, ord=1) for y in (a @ x - b, a, x))
    assert (error / (size_of_a * size_of_x * eps) < 30).all()


def assert_factors(a, lu, pivots):
    a, steps = a.copy(), pivots.shape[-1]
    for matrix, exchanges in zip(a, pivots - 1, strict=True):
        for k, other in enumerate(exchanges):
            matrix[[k, other]] = matrix[[other, k]]
    lower = (np.tril(lu, -1) + np.eye(*a.shape[-2:]))[..., :steps]
    assert_product(lower, np.triu(lu)[:, :steps], a)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("dtype", DTYPES)
def test_factors_and_solves_of_any_view(dtype):
    a = gaussian((2, N, N), dtype)
    for view, nrhs in zip(VIEWS.values(), (3, 1, 1, 3), strict=True):
        for part in (a[:, :20], a[:, :, :20], a):
            lu, pivots = linalg.lu_factor(view(part))
            assert (lu.dtype, pivots.dtype) == (dtype, "int32")
            assert_factors(part, lu, pivots)
        b = view(gaussian((2, N, nrhs), dtype))
        assert_product(a, linalg.lu_solve(view(lu), view(pivots), b), b)
        assert_product(a.mT.conj(), linalg.lu_solve(view(lu), pivots, b, adjoint=True), b)
        assert_product(np.triu(lu), linalg.solve_triangular(view(lu), b, upper=True), b)
    assert (a == gaussian((2, N, N), dtype)).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_subnormal_pivot_does_not_overflow(dtype):
    a = np.stack([np.eye(N, dtype=dtype)] * 2)
    a[1, :2, 0] = np.finfo(dtype).smallest_subnormal * np.array([4, 2])
    lu, _ = linalg.lu_factor(a)
    assert lu[:, 1, 0].tolist() == [0, 0.5]
    assert (linalg.solve_triangular(a, a, upper=False) == np.eye(N)).all()


@pytest.mark.usefixtures("route")
def test_a_zero_pivot_fails_its_matrix_alone():
    a, b = gaussian((2, N, N), "float64"), np.ones((2, N, 2))
    a[1, :, 40] = 0
    factors = linalg.lu_factor(a)
    with pytest.raises(np.linalg.LinAlgError, match=r"\[1\].*41"):
        linalg.lu_solve(*factors, b)
    with errstate("nan"):
        x = linalg.lu_solve(*factors, b)
    assert_product(a[0], x[0], b[0])
    assert np.isnan(x[1]).all()
