"""A triangular solve whose solution is checked in place of its matrix."""

import numpy as np
import pytest

from xla_linalg import linalg

from ..support import targets
from ..support.calls import assert_failed_alone
from ..support.families import gaussian, invertible


@targets.only(targets.LIBRARY)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("column", [0, 2])
def test_inf_that_the_solution_hides(target, dtype, column):
    """A substitution may skip a zero of the solution, and an infinite pivot gives one."""
    a, b = np.tril(invertible((3, 13, 13), dtype)), gaussian((3, 13, 1), dtype)
    b[:, 0] = column
    bad = a.copy()
    bad[1, 2, column] = np.inf
    found, expected = (target.run(linalg.solve_triangular, x, b, upper=False) for x in (bad, a))
    assert_failed_alone(found, expected, np.arange(3) == 1)
