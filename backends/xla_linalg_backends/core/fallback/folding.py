"""Applies a broadcast matrix to all of its right-hand sides in one call, so it is never copied."""

import math
from collections.abc import Callable

from ..arrays import device_of, without_repeats
from ..backend import Backend
from ..shapes import broadcast
from ..types import Array, Outcome

_MOST_COLUMNS = 65535  # Past a grid axis's limit, cuBLAS and MAGMA leave columns unsolved.


def folded(
    backend: Backend, routine: Callable[..., Outcome], a: Array, b: Array, *vectors: Array
) -> Outcome:
    """Call `routine(a, b, *vectors)` on operands of one batch shape. It returns an array like `b`.

    The batch axes along which `a` and the vectors all repeat become more columns of `b`.
    """
    one_batch = all(
        shape == a.shape[:-2] for shape in (b.shape[:-2], *(v.shape[:-1] for v in vectors))
    )
    if one_batch and 0 not in backend.strides(a) and 0 < b.shape[-1] <= _MOST_COLUMNS:
        return routine(a, b, *vectors)
    xp = backend.xp
    ranks = [2] + [1] * len(vectors)
    factors = [a, *vectors]
    given = [a.shape[:-2], b.shape[:-2], *(v.shape[:-1] for v in vectors)]
    batch = broadcast(given, given)
    factors = [
        without_repeats(backend, x, core_rank=rank) for x, rank in zip(factors, ranks, strict=True)
    ]
    batches = [x.shape[:-rank] for x, rank in zip(factors, ranks, strict=True)]
    own = broadcast([(1,) * len(batch), *batches], batches)
    a, *others = (
        xp.broadcast_to(x, (*own, *x.shape[-rank:])) for x, rank in zip(factors, ranks, strict=True)
    )
    shared = tuple(axis for axis, extent in enumerate(batch) if own[axis] != extent)
    columns = tuple(range(-len(shared) - 1, -1))
    n, k = b.shape[-2:]
    if k == 0:  # The matrices may still fail, but not every library looks at them for no columns.
        b = xp.concat(
            [b, xp.zeros((*b.shape[:-1], 1), dtype=b.dtype, device=device_of(b))], axis=-1
        )
    b = xp.moveaxis(xp.broadcast_to(b, (*batch, *b.shape[-2:])), shared, columns)
    wide = xp.reshape(b, (*own, n, math.prod(b.shape[-len(shared) - 1 :])))
    width = wide.shape[-1]
    step = width if backend.can_read(b) or backend.is_lazy else _MOST_COLUMNS
    outcomes = [
        routine(a, wide[..., j : min(j + step, width)], *others) for j in range(0, width, step)
    ]
    (x,), codes = outcomes[0]
    if len(outcomes) > 1:
        x = xp.concat([part for (part,), _ in outcomes], axis=-1)
    x = xp.moveaxis(xp.reshape(x, b.shape), columns, shared)[..., :k]
    return (x,), None if codes is None else xp.broadcast_to(codes, batch)
