"""Sylvester and Lyapunov equations of NumPy arrays by LAPACK alone, which keeps real ones real.

An equation gets the code 1 if it needs more care: if it is badly scaled, or nearly singular.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from ..types import Array
from .host_lapack import gees, routine, trsyl

_TOLERATED_RATIO = 4  # of the largest entries in a row and in its column


def is_available() -> bool:
    """NumPy 2.0 lacks only `strsyl3`."""
    return all(routine(name, letter) for name in ("gees", "trsyl3") for letter in "sdcz")


@np.errstate(all="ignore")
def each(solve: Callable[..., Array], *operands: Array) -> Sequence[Array]:
    batch, q = np.broadcast_shapes(*(y.shape[:-2] for y in operands)), operands[-1]
    x, codes = np.zeros((*batch, *q.shape[-2:]), q.dtype), np.ones(batch, np.int32)
    operands = tuple(np.broadcast_to(y, batch + y.shape[-2:]) if batch else y for y in operands)
    for index in np.ndindex(batch):
        with suppress(np.linalg.LinAlgError):
            own = [y[index] for y in operands]
            _require(all(map(_is_balanced, own[:-1])))
            x[index] = solve(*own)
            codes[index] = not np.isfinite(x[index]).all()
    return x, codes


def _require(condition: object) -> None:
    if not condition:
        raise np.linalg.LinAlgError


def _is_balanced(a: Array) -> bool:
    """NaN and inf are not."""
    sizes = abs(a)
    ratios = sizes.max(axis=0) / sizes.max(axis=1)
    return bool(ratios.min() >= 1 / _TOLERATED_RATIO and ratios.max() <= _TOLERATED_RATIO)


def _solved(of_a: Sequence[Array], of_b: Sequence[Array], q: Array, floor: float) -> Array:
    """Solve A X + X B^H = Q by Schur forms. Each eigenvalue has errors as one of `floor` would."""
    (r, u, lefts), (s, v, rights) = of_a, of_b
    gaps = abs(lefts[:, None] + rights.conj()).min(axis=1)
    _require((gaps > (abs(lefts) + floor) * np.finfo(q.dtype).eps ** 0.75).all())
    return u @ trsyl(r, s, u.conj().T @ q @ v) @ v.conj().T


def sylvester(a: Array, b: Array, q: Array) -> Array:
    return _solved(gees(a), gees(b.conj().T), q, floor=max(abs(a).max(), abs(b).max()))


def lyapunov(a: Array, q: Array) -> Array:
    return _solved(form := gees(a), form, q, floor=abs(a).max())


def stein(a: Array, q: Array) -> Array:
    """Cayley's transform gives a continuous equation, but magnifies errors if a is near -1."""
    n, identity = len(a), np.eye(len(a), dtype=a.dtype)
    w = np.linalg.inv(a + identity)
    _require(np.isfinite(w).all())
    # An eigenvalue of 1 becomes a zero by cancellation, so it keeps the errors of 1.
    x = _solved(form := gees(identity - 2 * w), form, -2 * (w @ q @ w.conj().T), floor=1.0)
    size = (1 + np.linalg.norm(a) ** 2 / n) * abs(x).max()
    _require(abs(a @ x @ a.conj().T - x + q).max() <= n * np.finfo(q.dtype).eps * size < np.inf)
    return x
