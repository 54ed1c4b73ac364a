"""Leaves to NumPy the calls in which it might report a floating-point error."""

import numpy as np

from xla_linalg_backends.core import errstate
from xla_linalg_backends.core.types import Array

from .._serving import NotThisTime


def without_warnings(result: Array) -> Array:
    """Return the result, unless an overflow or an invalid operation may have gone into it."""
    if not errstate.was_chosen():
        if np.geterr()["under"] != "ignore":
            raise NotThisTime("NumPy is to report underflow")
        require_finite(result)
    return result


def require_finite(x: Array) -> None:
    entries = x.ravel("K")
    # The sum of squares is the quickest test, but can overflow by itself.
    if not (np.isfinite(np.vdot(entries, entries)) or np.isfinite(entries).all()):
        raise NotThisTime("NaN or inf")
