"""Picks the vectors of a repeated value that a tangent leaves in place.

Any basis of its subspace is a valid result, but only one that makes the tangent diagonal there has
a derivative (degenerate perturbation theory). In that basis, forward mode is exact for every loss
that is differentiable. In another, it gives these vectors NaN.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...backend import Backend
from ...dtypes import real_of
from ...operation import Composite
from ...shapes import Cores
from ...types import Array, Outcome
from ..gap_weights import is_unresolved, largest
from ..spectral import EIGH
from .algebra import Algebra
from .gaps import Spectrum, are_apart
from .rule import Derivatives, Point, Recorder, Rule

# Takes the operands, the results and the tangents, and returns the results in the new basis.
Turn = Callable[[Algebra, Sequence[Array], Sequence[Array], Sequence[Array]], Sequence[Array]]


def shrunk(on: Algebra, x: Array) -> Array:
    """Scale each matrix to a 2-norm under a half. Entries that are not finite count as zero."""
    x = on.xp.where(x.isfinite(), x, 0)
    sizes = x.abs()
    norm = largest(sizes.sum(-1, True)).maximum(largest(sizes.sum(-2, True)))
    return x / norm.clip(on.xp.finfo(norm.dtype).tiny) * 0.45


def turned(
    on: Algebra, spectrum: Spectrum, tangent: Callable[[], Array], *bases: Array
) -> Sequence[Array]:
    """Turn the vectors of sorted values. `tangent` gives a Hermitian matrix in their basis."""
    xp, values = on.xp, spectrum.values
    n = values.shape[-1]
    if n < 2 or are_apart(on, spectrum, values.new_empty(n, n)):
        return bases
    scales = spectrum.scales
    steps = ~is_unresolved(xp, values.diff().abs(), scales[..., 1:] + scales[..., :-1])
    labels = xp.cat([xp.zeros_like(steps[..., :1]), steps], -1).cumsum(-1)
    same = labels[..., None] == labels[..., None, :]
    repeated = same & (same.sum(-1, True) > 1)
    # With their labels on the diagonal, the blocks keep their order.
    blocks = shrunk(on, xp.where(repeated, tangent(), 0))
    _, turn = on.run(EIGH, on.plus_diagonal(blocks, labels))
    turn = xp.where(repeated, turn, same.to(turn.dtype))
    return [on.product(basis, turn) for basis in bases]


def with_choice_of_basis(whole: Rule, place: int, turn: Turn) -> list[Rule]:
    """Return the rule, and one for results that are given. `place` is that of the values."""
    arity, others = len(whole.cores), [i for i in range(len(whole.results)) if i != place]
    cores = *whole.cores, *(whole.results[i].core for i in (*others, place))

    def copies(backend: Backend, *arrays: Array) -> Outcome:
        batch = Cores(cores)([x.shape for x in arrays], ()).batch
        *vectors, values = arrays[arity:]
        results = [x.expand(*batch, -1, -1).clone() for x in vectors]
        results.insert(place, values.expand(*batch, -1).clone())
        return results, None

    def jvp(on: Algebra, at: Point, *tangents: Array) -> Derivatives:
        return whole.jvp(on, at, *tangents[:arity])

    def record(recorder: Recorder, *arrays: Array) -> Outcome:
        tangents = [recorder.tangent(x) for x in arrays]
        if all(d is None for d in tangents):
            return recorder.apply(whole, arrays, ())
        on, points = Algebra(recorder.plain, xp=recorder.xp), [x.detach() for x in arrays]
        results, codes = recorder.apply(whole, points, ())
        directions = [
            on.xp.zeros_like(x) if d is None else on.detach(d)
            for x, d in zip(points, tangents, strict=True)
        ]
        results = turn(on, points, results, directions)
        operands = *arrays, *(results[i] for i in (*others, place))
        return recorder.apply(given, operands, ())[0], codes

    name = f"{whole.name}_in_basis"
    promoted = len(cores) - (whole.results[place].dtype is real_of)
    operation = Composite(name, Cores(cores), copies, can_fail=False, promoted_operands=promoted)
    given = replace(whole, name=name, operation=operation, jvp=jvp, outputs=whole.results)
    return [replace(whole, record=record), given]
