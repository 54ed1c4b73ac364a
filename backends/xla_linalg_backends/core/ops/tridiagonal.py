"""The solve with a tridiagonal matrix. Its derivatives are those of `triangular`, on the bands."""

from collections.abc import Sequence

from ..derivative import Derivative, Derivatives, Point
from ..fallback import cyclic_reduction
from ..operation import Output, Primitive
from ..shapes import Cores, Problem
from ..types import Array, Options, Shape
from .algebra import Algebra


class _Bands(Cores):
    def __call__(self, shapes: Sequence[Shape], options: Options) -> Problem:
        problem = super().__call__(shapes, options)
        n, beside = problem.sizes["n"], problem.sizes["e"]
        if beside != max(n - 1, 0):
            raise ValueError(
                f"needs n - 1 entries below and above a diagonal of n = {n}, but got {beside}."
            )
        return problem


def _jvp(
    on: Algebra, at: Point, ddiagonal: Array, dbelow: Array, dabove: Array, db: Array
) -> Derivatives:
    xp, (x,) = on.xp, at.results
    change = db - ddiagonal[..., None] * x
    if x.shape[-2] > 1:
        zero = xp.zeros_like(x[..., :1, :])
        change = change - xp.concat([zero, dbelow[..., None] * x[..., :-1, :]], axis=-2)
        change = change - xp.concat([dabove[..., None] * x[..., 1:, :], zero], axis=-2)
    return on.run(SOLVE_TRIDIAGONAL, *at.operands.values(), change)


def _vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    xp, (x,) = on.xp, at.results
    diagonal, below, above = map(xp.conj, at.operands.values())
    (gb,) = on.run(SOLVE_TRIDIAGONAL, diagonal, above, below, gx)
    pairs = (gb, x), (gb[..., 1:, :], x[..., :-1, :]), (gb[..., :-1, :], x[..., 1:, :])
    of_bands = (
        -xp.sum(left * xp.conj(right), axis=-1) if wanted else None
        for (left, right), wanted in zip(pairs, at.wanted, strict=False)
    )
    return *of_bands, gb


# The diagonal comes first, since only it tells whether the matrix is empty.
SOLVE_TRIDIAGONAL = Primitive(
    "solve_tridiagonal",
    _Bands(("n", "e", "e", "nk"), optional="k", names=("diagonal", "below", "above", "b")),
    cyclic_reduction.solve,
    bad_pivot="is singular (a pivot is zero). Add a small number to its diagonal.",
    promoted_operands=4,
    outputs=(Output("nk"),),
    derivative=Derivative(_jvp, _vjp, saves_operands=(0, 1, 2)),
)
