"""Raises for failed matrices at compute time, by their indices in the whole array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import add
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten

from ..core.errors import LinAlgError, failure_message
from ..core.types import Array, Shape
from .grid import batch_labels
from .request import Request, is_unknown
from .tasks import Done, Failure

_PERHAPS_MORE = " Other blocks may hold more: errstate('defer') lists them all."


@dataclass(frozen=True)
class _Wording:
    function: str
    bad_pivot: str
    columns: int
    postscript: str

    def raise_for(self, failures: Sequence[Failure]) -> None:
        if failures:
            indices, codes = zip(*sorted(failures), strict=True)
            text = failure_message(self.function, self.bad_pivot, self.columns, codes[0], indices)
            raise LinAlgError(text + self.postscript, indices)


def raising(request: Request, done: Array, *, deferred: bool) -> Array:
    """Pass on an array of `Done` blocks, if none holds a failure.

    Each block answers for itself, so that results can stream. If `deferred`, all wait for all.
    """
    operation, columns = request.operation, request.problem.sizes.get("n", 0)
    postscript = _PERHAPS_MORE * (done.npartitions > 1 and not deferred)
    wording = _Wording(operation.name, operation.bad_pivot, columns, postscript)
    done = _with_whole_indices(done)
    if not deferred:
        return done.map_blocks(_check_block, wording=wording, meta=done._meta)
    labels = batch_labels(done.ndim)
    failures = done.map_blocks(_failures, meta=done._meta)
    verdict = da.blockwise(_check_all, (), failures, labels, wording=wording, meta=np.empty(()))
    return done.map_blocks(_after, verdict, meta=done._meta)


def _with_whole_indices(done: Array) -> Array:
    known = {
        axis: (0, *accumulate(sizes))
        for axis, sizes in enumerate(done.chunks)
        if not is_unknown(sizes)
    }
    counted = [_starts(done, axis) for axis in range(done.ndim) if axis not in known]
    # As an argument of its own, Dask would search `known` for keys, and copy it into each task.
    locate = partial(_locate, known=known)
    return done.map_blocks(locate, *counted, token="locate", chunks=done.chunks, meta=done._meta)


def _starts(done: Array, axis: int) -> Array:
    """Return where each block starts along an axis of unknown chunks, as the blocks tell it."""
    line = done.blocks[tuple(slice(None) if other == axis else 0 for other in range(done.ndim))]
    meta = np.empty((0,) * done.ndim, np.int64)
    lengths = line.map_blocks(_length, axis, chunks=(1,) * done.ndim, meta=meta)
    return lengths.cumsum(axis) - lengths


def _length(done: Done, axis: int) -> Array:
    return np.full((1,) * len(done.batch), done.batch[axis], np.int64)


def _locate(done: Done, *counted: Array, known: dict[int, Shape], block_id: Shape = ()) -> Done:
    found = (start.item() for start in counted)
    start = [
        int(known[axis][i]) if axis in known else next(found) for axis, i in enumerate(block_id)
    ]
    moved = [Failure(tuple(map(add, start, place)), code) for place, code in done.failures]
    return done._replace(failures=moved)


def _check_block(done: Done, wording: _Wording) -> Done:
    wording.raise_for(done.failures)
    return done


def _failures(done: Done) -> list[Failure]:
    return list(done.failures)


def _check_all(nested: list[Any], wording: _Wording) -> None:
    wording.raise_for(list(flatten(nested)))


def _after(done: Done, verdict: None) -> Done:
    return done
