"""Gives each label a slot in a block of the tile, and reuses those that are no longer read."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from .steps import Labels, Step

_LEAST_RESULTS_IN_PLACE, _LEAST_RESULTS_IN_ORDER = 8, 64
# Without these gaps, a column of a 32x32 matrix would lie in two sets of the first cache.
_WAY_BYTES, _GAP_BYTES = 4096, 192


def assign_slots(
    stages: Sequence[Sequence[Step]], homes: Labels, is_wide: bytearray, block: int
) -> tuple[Labels, int]:
    """Return the offset of each label's slot, and the size of all.

    A result takes the slot of a spent operand if it can, and otherwise the latest to be freed,
    since these are still in the cache. Those of a long step rise, which the processor can follow.
    """
    steps, last_read = [step for stage in stages for step in stage], _last_reads(stages, homes)
    order = np.argsort(last_read, kind="stable")
    ends = np.searchsorted(last_read[order], np.arange(len(steps) + 1)).tolist()
    by_last_read, passed_on = order.tolist(), set[int]()
    offsets, free = [-1] * len(homes), (list[int](), list[int]())
    size, next_gap = 0, _WAY_BYTES
    for place, step in enumerate(steps):
        for label, operand in _overwritten(step, homes, last_read, place):
            if (
                offsets[label] < 0
                and is_wide[label] == is_wide[operand]
                and operand not in passed_on
            ):
                offsets[label] = offsets[operand]
                passed_on.add(operand)
        for pool in free if step.writes.size >= _LEAST_RESULTS_IN_ORDER else ():
            pool.sort(reverse=True)
        for label in step.writes[homes[step.writes] == step.writes].tolist():
            if offsets[label] >= 0:  # It may also be the state of a loop, or come from either way.
                continue
            if pool := free[is_wide[label]]:
                offsets[label] = pool.pop()
                continue
            if size >= next_gap:
                size, next_gap = size + _GAP_BYTES, size + _GAP_BYTES + _WAY_BYTES
            offsets[label], size = size, size + block * (4 << is_wide[label])
        for label in by_last_read[ends[place] : ends[place + 1]]:
            if label not in passed_on:
                free[is_wide[label]].append(offsets[label])
    return np.array(offsets, np.int32)[homes], size


def _last_reads(stages: Sequence[Sequence[Step]], homes: Labels) -> NDArray[np.int64]:
    last_read, first, count = np.full(len(homes), -1), 0, sum(map(len, stages))
    for stage in stages:
        is_earlier = last_read >= 0
        for place, step in enumerate(stage, first):
            reads = homes[step.reads]
            last_read[homes[step.writes]] = place
            # A later stage runs again and again, so what it takes from an earlier one must stay.
            last_read[reads] = np.where(is_earlier[reads], count, place)
        first += len(stage)
    return last_read


def _overwritten(
    step: Step, homes: Labels, last_read: NDArray[np.int64], place: int
) -> Iterator[tuple[int, int]]:
    """Yield results, each with an operand that nothing reads once that result is written."""
    if not step.overwrites or step.writes.size < _LEAST_RESULTS_IN_PLACE:
        return
    reads = homes[step.reads]
    is_spent = (last_read[reads] == place) & (np.bincount(reads.reshape(-1))[reads] == 1)
    for first in step.overwrites:
        width = min(step.writes.shape[1], reads.shape[1] - first)
        writes, columns = step.writes[:, :width], slice(first, first + width)
        is_free = is_spent[:, columns] & (homes[writes] == writes)
        yield from zip(writes[is_free].tolist(), reads[:, columns][is_free].tolist(), strict=True)
