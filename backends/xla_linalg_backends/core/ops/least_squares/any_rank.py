"""The derivatives of the solution Y = X B of least squares, where X is the pseudo-inverse of A.

They are those of pinv.py, with every product taken from the right. So a few right-hand sides cost
n^2 steps and not n^3, which lets a batch of them share one matrix.
"""

from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...operation import Composite, Output
from ...shapes import Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from .equilibration import Factors
from .pinv import complements, for_values_cut_off


def _jvp(on: Algebra, at: Point, da: Array, db: Array, *_: Array) -> Derivatives:
    (a, b, x, *factors, rtol), (y,), (truncates,) = at.operands.values(), at.results, at.options
    if not at.wanted[0]:
        return (on.product(x, db),)
    of_range, of_rows = complements(on, a, x, Factors(*factors), truncates)
    tilt = on.product(on.adjoint(x), on.product(on.adjoint(da), of_range.times(on, b)))
    dy = on.product(x, db - on.product(da, y) + tilt)
    dy = dy + of_rows.times(on, on.product(on.adjoint(da), on.product(on.adjoint(x), y)))
    if not truncates:
        return (dy,)
    return (dy + on.product(on.adjoint(for_values_cut_off(on, a, rtol, da)), b),)


def _vjp(on: Algebra, at: Point, gy: Array) -> Derivatives:
    (a, b, x, *factors, rtol), (y,), (truncates,) = at.operands.values(), at.results, at.options
    gb = on.product(on.adjoint(x), gy)
    if not at.wanted[0]:
        return None, gb

    def outer(left: Array, right: Array) -> Array:
        return on.summed_product(left, on.adjoint(right), x.mT.shape)

    of_range, of_rows = complements(on, a, x, Factors(*factors), truncates)
    pairs = [(-gb, y)]
    if not of_range.vanishes(on):
        pairs.append((of_range.times(on, b), on.product(x, gb)))
    if not of_rows.vanishes(on):
        pairs.append((on.product(on.adjoint(x), y), of_rows.times(on, gy)))
    ga = outer(*(on.xp.concat(side, axis=-1) for side in zip(*pairs, strict=True)))
    return ga + for_values_cut_off(on, a, rtol, outer(b, gy)) if truncates else ga, gb


def _as_given(backend: Backend, a: Array, b: Array, y: Array, *others: Array) -> Outcome:
    return (y + 0,), None


# Gives a known solution its derivatives. After A and B come Y, X, the `Factors` and the tolerance.
SOLUTION = Composite(
    "lstsq",
    Cores(("mn", "mk", "nk", "nm", "mr", "nr", "nr", "n", "", "")),
    _as_given,
    can_fail=False,
    promoted_operands=7,
    outputs=(Output("nk"),),
    generated="never",
    derivative=Derivative(
        _jvp, _vjp, "lstsq_solution", {"truncates": bool}, saves_operands=(0, 1, *range(3, 10))
    ),
)
