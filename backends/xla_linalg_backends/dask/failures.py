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
from .tasks import BlockResult, Failure

PERHAPS_MORE = " Other blocks may hold more: errstate('defer') lists them all."


@dataclass(frozen=True)
class Reporter:
    function: str
    bad_pivot: str
    columns: int
    postscript: str

    def raise_for(self, failures: Sequence[Failure]) -> None:
        if failures:
            indices, codes = zip(*sorted(failures), strict=True)
            text = failure_message(self.function, self.bad_pivot, self.columns, codes[0], indices)
            raise LinAlgError(text + self.postscript, indices)


def raising(request: Request, array: Array, *, deferred: bool) -> Array:
    """Pass on an array of `BlockResult` blocks, if none holds a failure.

    Each block is checked alone, so that results can stream. If `deferred`, one check covers all.
    """
    operation, columns = request.operation, request.problem.sizes.get("n", 0)
    postscript = PERHAPS_MORE * (array.npartitions > 1 and not deferred)
    reporter = Reporter(operation.name, operation.bad_pivot, columns, postscript)
    array = _with_whole_indices(array)
    if not deferred:
        return array.map_blocks(_check_block, reporter=reporter, meta=array._meta)
    labels = batch_labels(array.ndim)
    failures = array.map_blocks(_failures, meta=array._meta)
    checked = da.blockwise(_check_all, (), failures, labels, reporter=reporter, meta=np.zeros(()))
    return array.map_blocks(_after, checked, meta=array._meta)


def _with_whole_indices(array: Array) -> Array:
    known = {
        axis: (0, *accumulate(sizes))
        for axis, sizes in enumerate(array.chunks)
        if not is_unknown(sizes)
    }
    counted = [_starts(array, axis) for axis in range(array.ndim) if axis not in known]
    # As an argument of its own, Dask would search `known` for keys, and copy it into each task.
    locate = partial(_locate, known=known)
    return array.map_blocks(locate, *counted, token="locate", chunks=array.chunks, meta=array._meta)


def _starts(array: Array, axis: int) -> Array:
    """Return where each block starts along an axis of unknown chunks, as the blocks tell it."""
    line = array.blocks[tuple(slice(None) if other == axis else 0 for other in range(array.ndim))]
    meta = np.zeros((0,) * array.ndim, np.int64)
    lengths = line.map_blocks(_length, axis, chunks=(1,) * array.ndim, meta=meta)
    return lengths.cumsum(axis) - lengths


def _length(block: BlockResult, axis: int) -> Array:
    return np.full((1,) * len(block.batch), block.batch[axis], np.int64)


def _locate(
    block: BlockResult, *counted: Array, known: dict[int, Shape], block_id: Shape = ()
) -> BlockResult:
    found = (start.item() for start in counted)
    start = [
        int(known[axis][i]) if axis in known else next(found) for axis, i in enumerate(block_id)
    ]
    moved = [(tuple(map(add, start, index)), code) for index, code in block.failures]
    return block._replace(failures=moved)


def _check_block(block: BlockResult, reporter: Reporter) -> BlockResult:
    reporter.raise_for(block.failures)
    return block


def _failures(block: BlockResult) -> list[Failure]:
    return list(block.failures)


def _check_all(nested: list[Any], reporter: Reporter) -> None:
    reporter.raise_for(list(flatten(nested)))


def _after(block: BlockResult, checked: None) -> BlockResult:
    return block
