"""Changes how one array is split."""

import math
from collections.abc import Sequence

import dask
import dask.array as da
from dask.utils import format_bytes, parse_bytes

from ..core.types import Array, Shape
from .request import ADVICE_FOR_UNKNOWN, is_unknown


def chunks_of(x: Array) -> Sequence[Shape]:
    return list(x.chunks) if isinstance(x, da.Array) else [(size,) for size in x.shape]


def rechunked(x: Array, chunks: Sequence[Shape]) -> Array:
    """Return a Dask array with these chunks. Unknown ones must be those that it has."""
    if not isinstance(x, da.Array):
        return da.from_array(x, tuple(chunks), asarray=False)
    changes = {
        axis: new
        for axis, new in enumerate(chunks)
        if not is_unknown(new) and new != x.chunks[axis]
    }
    if changes and x.size == 0:  # `rechunk` would leave it as it is, or make NumPy blocks.
        return da.zeros_like(x, chunks=tuple(chunks))
    return x.rechunk(changes) if changes else x


def require_known(x: Array, core_rank: int) -> None:
    if is_unknown(x.shape[x.ndim - core_rank :]):
        raise ValueError(
            f"needs to know the size of each matrix, but got shape {x.shape}. {ADVICE_FOR_UNKNOWN}"
        )


def with_whole_cores(x: Array, core_rank: int) -> Array:
    """Merge the last axes, and split the batch further if the blocks would grow too large."""
    require_known(x, core_rank)
    batch_rank = x.ndim - core_rank
    chunks, core = chunks_of(x), x.shape[batch_rank:]
    if all(len(sizes) == 1 for sizes in chunks[batch_rank:]):
        return x
    limit = parse_bytes(dask.config.get("array.chunk-size"))
    core_bytes = math.prod(core) * x.dtype.itemsize
    if core_bytes > limit:
        raise ValueError(
            f"needs each matrix in one block, but those of shape {x.shape} are split, and at "
            f"{format_bytes(core_bytes)} each are above Dask's array.chunk-size of "
            f"{format_bytes(limit)}. Raise that, or rechunk them yourself. dask.array.linalg has "
            "some routines for one large matrix."
        )
    batch = _at_most(chunks[:batch_rank], limit // max(1, core_bytes))
    return rechunked(x, [*batch, *((size,) for size in core)])


def _at_most(chunks: Sequence[Shape], count: int) -> list[Shape]:
    """Split chunks, the first axes most, until no block has more than `count` entries."""
    result: list[Shape] = []
    for sizes in reversed(chunks):
        if not is_unknown(sizes):
            sizes = tuple(
                min(count, size - start) for size in sizes for start in range(0, size or 1, count)
            )
            count //= max(1, *sizes)
        result.insert(0, sizes)
    return result
