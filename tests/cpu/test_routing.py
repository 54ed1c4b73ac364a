"""The routing as it ships, which the other targets override."""

import numpy as np
import pytest

from xla_linalg import explain, linalg
from xla_linalg_backends.cpu import extension

from ..support import ratios
from ..support.families import DTYPES, gaussian, invertible


@pytest.fixture(params=extension.instruction_sets())
def is_ours(request, monkeypatch):
    monkeypatch.setattr(extension, "instruction_sets", lambda: (request.param,))

    def is_ours(function, *arrays, **options):
        return explain(function, *arrays, **options).route.startswith(f"{request.param}:")

    return is_ours


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "name",
    [
        *("inv", "det", "slogdet", "cholesky", "qr"),
        *("eigh", "eigvalsh", "eig", "eigvals", "svd", "svdvals", "pinv"),
    ],
)
@pytest.mark.parametrize(
    ("count", "n", "expected"),
    [(1, 4, True), (1, 16, True), (3000, 32, True), (1, 96, False), (64, 97, False)],
)
def test_square_matrices(is_ours, dtype, name, count, n, expected):
    assert is_ours(getattr(linalg, name), np.empty((count, n, n), dtype)) == expected


@pytest.mark.parametrize(
    ("shape", "full", "expected"),
    [
        ((1000, 50, 3), True, True),
        ((1000, 3, 500), False, True),
        ((1000, 3, 500), True, False),
        ((64, 4096, 16), False, False),
    ],
)
def test_the_largest_factor_decides(is_ours, shape, full, expected):
    assert is_ours(linalg.svd, np.empty(shape, "float32"), full_matrices=full) == expected


def test_a_larger_matrix_that_is_broadcast_is_left_to_lapack(is_ours):
    b = np.empty((5000, 32, 1))
    assert is_ours(linalg.solve, np.empty((5000, 32, 32)), b)
    assert not is_ours(linalg.solve, np.empty((32, 32)), b)
    assert is_ours(linalg.solve, np.empty((16, 16)), b[:, :16])


@pytest.mark.parametrize(
    ("m", "k", "n", "dtype", "expected"),
    [
        (4, 4, 4, "complex128", True),
        (8, 8, 1, "float64", True),
        (16, 16, 16, "float32", False),
        (1, 90, 1, "float32", False),
        (3, 3, 3, "int64", False),
        (3, 3, 3, "float16", False),
    ],
)
def test_products(is_ours, m, k, n, dtype, expected):
    a, b = np.empty((99, m, k), dtype), np.empty((99, k, n), dtype)
    assert is_ours(linalg.matmul, a, b) == expected


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", [16, 17, 32, 33, 48, 49, 64, 65, 96, 97])
@pytest.mark.parametrize("count", [1, 16])
def test_both_sides_of_each_limit_solve(dtype, n, count):
    a, b = invertible((count, n, n), dtype), gaussian((count, n, 2), dtype)
    ratios.assert_small(ratios.solution(a, b, linalg.solve(a, b)))
