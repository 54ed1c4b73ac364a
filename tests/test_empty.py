import numpy as np
import pytest

from xla_linalg import linalg

from .support import targets
from .support.calls import CALLS, outputs

TARGETS = targets.DISPATCH


@pytest.mark.parametrize("call", CALLS, ids=str)
@pytest.mark.parametrize(("batch", "n"), [((0,), 4), ((2, 0), 4), ((2,), 0), ((), 0)])
def test_shapes_and_dtypes_follow_those_of_a_full_call(target, call, batch, n):
    full_batch, emptied = tuple(extent or 5 for extent in batch), {5: 0, 4: n}
    result = call.on(target.run, call.arrays(batch, n, "complex64"))
    full = call.on(target.run, call.arrays(full_batch, 4, "complex64"))
    for y, model in zip(outputs(result), outputs(full), strict=True):
        assert y.shape == tuple(emptied.get(extent, extent) for extent in model.shape)
        assert y.dtype == model.dtype


def test_values_for_matrices_with_no_entries(target):
    square, thin = np.zeros((2, 0, 0)), np.zeros((2, 3, 0))
    assert target.run(linalg.det, square).tolist() == [1, 1]
    assert np.array(target.run(linalg.slogdet, square)).tolist() == [[1, 1], [0, 0]]
    assert target.run(linalg.inv_ex, square).info.tolist() == [0, 0]
    assert target.run(linalg.trace, square).tolist() == [0, 0]
    assert target.run(linalg.matrix_rank, thin).tolist() == [0, 0]
    assert target.run(linalg.pinv, thin).shape == (2, 0, 3)
    np.testing.assert_array_equal(target.run(linalg.matmul, thin, thin.mT), np.zeros((2, 3, 3)))
    for order in ("fro", "nuc", 1, 2, np.inf):
        assert target.run(linalg.matrix_norm, thin, ord=order).tolist() == [0, 0]
    for order, expected in ((2, 0), (0, 0), (np.inf, 0), (-1, np.inf), (-np.inf, np.inf)):
        assert (target.run(linalg.vector_norm, thin, axis=-1, ord=order) == expected).all()


def test_full_factors_of_an_empty_matrix_are_orthonormal(target):
    thin, identities = np.zeros((2, 3, 0)), np.stack([np.eye(3)] * 2)
    np.testing.assert_array_equal(target.run(linalg.qr, thin, mode="complete").Q, identities)
    np.testing.assert_array_equal(target.run(linalg.svd, thin).U, identities)
    np.testing.assert_array_equal(target.run(linalg.svd, thin.mT).Vh, identities)
    assert target.run(linalg.svd, thin, full_matrices=False).U.shape == (2, 3, 0)


def test_no_right_hand_sides(target):
    assert target.run(linalg.solve, np.eye(3), np.zeros((2, 3, 0))).shape == (2, 3, 0)
    assert target.run(linalg.solve, np.eye(3), np.zeros((0, 3, 1))).shape == (0, 3, 1)
