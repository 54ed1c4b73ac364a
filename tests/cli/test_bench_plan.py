"""Which rows are run, on which inputs, and on how much of each batch."""

import numpy as np
import pytest

from xla_linalg.cli._bench import _inputs
from xla_linalg.cli._bench._grid import DTYPES, Row, select
from xla_linalg.cli._bench._scaling import slow_trial


def test_the_rows_of_the_full_grid():
    rows = select(True, [], [], [])
    assert (
        len(set(rows))
        == len(rows)
        == 11 * 17 + 27 + 3 * 2 + 9 * 2 + 1 + 3 + 3 * 2 + 8 * 9 + 6 * 3 + 5 * 2 + 4
    )
    assert Row("inv", "complex64", 100_000, 4) in set(rows) & set(select(False, [], [], []))


@pytest.mark.parametrize(
    ("dtypes", "shape", "expected"),
    [
        ([], (100_000, 3), ["float32"]),
        ([], (7, 3), ["float32", "complex64", "float64"]),
        (["complex128", "float64"], (100_000, 3), ["complex128", "float64"]),
    ],
)
def test_filters_narrow_the_grid_or_go_beyond_it(dtypes, shape, expected):
    rows = select(True, ["qr"], dtypes, [shape, shape])
    assert rows == [Row("qr", dtype, *shape) for dtype in expected]


@pytest.mark.parametrize("dtype", DTYPES)
def test_positive_definite_input_is_exactly_hermitian(dtype):
    (a,) = _inputs.positive_definite(20, 6, dtype)
    assert (a.dtype, a.shape, a.flags.c_contiguous) == (dtype, (20, 6, 6), True)
    assert (a == a.mT.conj()).all()
    assert np.linalg.eigvalsh(a).min() > 0.99


def trials(model, batch):
    counts = []
    return slow_trial(lambda count: counts.append(count) or model(count), batch), counts


def test_a_fast_routine_needs_one_trial():
    outcome, counts = trials(lambda count: 2e-4 + 1e-9 * count, 100_000)
    assert (outcome, len(counts)) == (None, 1)


@pytest.mark.parametrize(("batch", "whole"), [(100_000, 60), (100_000, 1), (500, 8), (32, 1.5)])
def test_a_slow_routine_is_estimated_cheaply(batch, whole):
    def model(count):
        return 2e-4 + whole * count / batch

    (count, seconds), counts = trials(model, batch)
    assert seconds * batch / count == pytest.approx(whole, rel=0.01)
    assert sum(map(model, counts)) < 0.15


def test_a_routine_that_runs_its_matrices_side_by_side_is_not_scaled():
    assert trials(lambda count: 0.1, 32)[0] is None
