"""Exact values from mpmath, and the comparison of our error with a peer's, value by value."""

import mpmath
import numpy as np

from ..support.families import eps

DIGITS = 80


def exactly(function, *arrays):
    """Call a function of mpmath matrices, and round its results to double precision."""
    with mpmath.workdps(DIGITS):
        results = function(*(mpmath.matrix(x.tolist()) for x in arrays))
        return tuple(map(_rounded, results)) if isinstance(results, tuple) else _rounded(results)


def _rounded(x):
    x = np.array(x.tolist() if isinstance(x, mpmath.matrix) else x, complex)
    return x if x.imag.any() else x.real


def relative_error(computed, exact, scale=None):
    """Return each value's error, relative to itself or to `scale`. An exact zero allows none."""
    scale = abs(exact) if scale is None else scale
    return abs(computed - exact) / np.maximum(scale, np.finfo(float).tiny)


def assert_within_a_digit(errors, peer_errors, dtype, roundings=3):
    """A peer's error counts as at least a few roundings, since it can be smaller by luck."""
    errors = np.asarray(errors, float)
    bound = 10 * np.maximum(peer_errors, roundings * eps(dtype))
    bad = ~(errors <= bound)  # NaN is bad too.
    assert errors.size > 0
    assert not bad.any(), f"errors {errors[bad]} above {np.broadcast_to(bound, bad.shape)[bad]}"
