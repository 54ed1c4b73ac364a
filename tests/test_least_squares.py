"""lstsq, against NumPy's and by backward error."""

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg

from .support import targets
from .support.calls import assert_close
from .support.families import DTYPES, adjoint, eps, gaussian, rectangular

pytestmark = targets.only(targets.CPU + targets.GPU_KERNELS + targets.JAX_KERNELS)

SHAPES = [(1, 1), (5, 5), (32, 8), (3, 7), (40, 35)]


def lengths(x):
    return np.linalg.norm(x, axis=-2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_backward_error_at_every_rank_condition_and_scale(target, dtype, m, n):
    a, labels = rectangular(m, n, dtype)
    sizes = abs(a).max(axis=(1, 2), keepdims=True)
    sizes[sizes == 0] = 1
    b = gaussian((len(a), m, 2), dtype)
    b[..., :1] = a / sizes @ gaussian((n, 1), dtype)  # The first column has an exact solution.
    x = target.run(linalg.lstsq, a, b).solution
    a, x = a.astype(complex) / sizes, x.astype(complex) * sizes
    residual, size = b - a @ x, np.linalg.matrix_norm(a)[:, None]
    bound = 30 * max(m, n) * eps(dtype) * (size * lengths(x) + lengths(b))
    assert set(labels[~(lengths(residual) <= bound)[:, 0]]) == set()
    assert set(labels[~(lengths(adjoint(a) @ residual) <= size * bound).all(axis=1)]) == set()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("m", "n", "rank"), [(6, 3, 3), (3, 6, 3), (6, 4, 2), (4, 6, 1), (3, 3, 0)]
)
def test_it_is_the_solution_of_least_norm(target, dtype, m, n, rank):
    a = gaussian((m, rank), dtype) @ gaussian((rank, n), dtype, seed=1)
    b = gaussian((m, 2), dtype, seed=2)
    x, _, _, values = np.linalg.lstsq(a, b)
    expected = x, lengths(a @ x - b) ** 2, np.int64(rank), values
    assert_close(target.run(linalg.lstsq, a, b), expected)


def test_proportional_columns(target):
    c = gaussian(7, "float32")
    result = target.run(linalg.lstsq, np.stack([c, 2 * c], axis=1), 5 * c)
    assert_close(result.solution, np.array([1, 2], np.float32))
    assert (result.rank, result.residuals.shape) == (1, (1,))


@pytest.mark.parametrize("name", ["rtol", "rcond"])
def test_a_tolerance_for_each_matrix(target, name):
    a, b = np.diag([1, 1e-2, 1e-4]), np.ones(3)
    result = target.run(linalg.lstsq, a, b, **{name: np.array([1e-1, 1e-3, 1e-5])})
    assert_close(result.solution, np.tril(np.ones((3, 3))) * [1, 1e2, 1e4])
    assert_close(result.residuals, np.array([[2.0], [1.0], [0.0]]))
    assert result.rank.tolist() == [1, 2, 3]
    assert target.run(linalg.lstsq, a, b, **{name: 1e-3}).rank == 2


def test_batch_axes_broadcast(target):
    a, b = gaussian((2, 1, 5, 3), "float64"), gaussian((4, 5, 2), "float64")
    whole = (np.broadcast_to(x, (2, 4, *x.shape[-2:])) for x in (a, b))
    assert_close(target.run(linalg.lstsq, a, b), target.run(linalg.lstsq, *whole))


def test_with_no_unknowns_all_of_b_is_left(target):
    result = target.run(linalg.lstsq, np.zeros((3, 0)), np.ones((3, 2)))
    assert (result.solution.shape, result.residuals.tolist(), result.rank) == ((0, 2), [3, 3], 0)


def test_a_nan_in_b_stays_in_its_column(target):
    a, b = gaussian((5, 3), "float64"), gaussian((5, 2), "float64")
    clean = target.run(linalg.lstsq, a, b).solution
    b[2, 0] = np.nan
    with errstate("raise"):
        x = target.run(linalg.lstsq, a, b).solution
    assert np.isnan(x[:, 0]).all()
    np.testing.assert_array_equal(x[:, 1], clean[:, 1])


def test_errors(target):
    a = np.ones((2, 3, 2))
    with pytest.raises(TypeError, match=r"^lstsq: rtol and rcond"):
        target.run(linalg.lstsq, a, a, rtol=0.1, rcond=0.1)
    with pytest.raises(ValueError, match=r"^lstsq: rcond must not be negative"):
        target.run(linalg.lstsq, a, a, rcond=-1)
    with pytest.raises(ValueError, match=r"^lstsq: .*m is both 3 and 2"):
        target.run(linalg.lstsq, a, a.mT)
    a[1, 0, 0] = np.inf
    with errstate("raise"), pytest.raises(LinAlgError, match=r"^lstsq: matrix \[1\] holds NaN"):
        target.run(linalg.lstsq, a, np.ones(3))
