"""Factors that a user supplies fail alone too, whatever they hold."""

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg

from .support import targets
from .support.calls import CALLS, assert_failed_alone
from .support.families import gaussian, invertible

pytestmark = [
    targets.with_vendor,
    pytest.mark.parametrize(("n", "dtype"), [(4, "complex64"), (13, "float32"), (35, "float64")]),
]

SOLVES = ("lu_solve", "solve_triangular", "cholesky_solve", "cholesky_inverse")


def assert_fails(run, bad, good, failed, message):
    with errstate("nan"):
        assert_failed_alone(run(*bad), run(*good), np.isin(np.arange(len(good[0])), failed))
    with errstate("raise"), pytest.raises(LinAlgError, match=message) as raised:
        run(*bad)
    assert raised.value.indices == tuple((index,) for index in failed)


@pytest.mark.parametrize("call", [call for call in CALLS if call.name in SOLVES], ids=str)
def test_a_zero_on_the_diagonal(target, n, dtype, call):
    good = call.arrays((5,), n, dtype)
    bad = [x.copy() for x in good]
    bad[0][1, 2, 2] = bad[0][1, -1, -1] = bad[0][2, 0, 0] = bad[0][4, -1, -1] = 0
    message = rf"^{call.name}: matrix \[1\] is singular \(pivot 3 "
    assert_fails(lambda *arrays: call.on(target.run, arrays), bad, good, [1, 2, 4], message)


@pytest.mark.parametrize("columns", [1, 3])
def test_pivots_that_are_not_lapacks(target, n, dtype, columns):
    lu, pivots = target.run(linalg.lu_factor, invertible((5, n, n), dtype))
    b, wrong = gaussian((5, n, columns), dtype), pivots.copy()
    wrong[0] -= 1  # SciPy's
    wrong[2, 0], wrong[4, 1] = 2**31 - 1, -5

    def run(pivots):
        return target.run(linalg.lu_solve, lu, pivots, b)

    assert_fails(run, [wrong], [pivots], [0, 2, 4], "count from 1")


@pytest.mark.parametrize("function", [linalg.orgqr, linalg.ormqr])
def test_reflectors_are_read_only_below_the_diagonal(target, n, dtype, function):
    good = list(target.run(linalg.geqrf, gaussian((5, n, n), dtype)))
    good += [gaussian((5, n, 2), dtype)] * (function is linalg.ormqr)
    bad = [np.where(np.tri(n, k=-1, dtype=bool), good[0], np.nan), good[1].copy(), *good[2:]]
    bad[0][1, -1, 0], bad[1][3, -1] = np.inf, np.nan
    assert_fails(lambda *arrays: target.run(function, *arrays), bad, good, [1, 3], "NaN or inf")
