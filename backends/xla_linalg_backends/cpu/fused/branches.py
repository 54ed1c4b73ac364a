"""Lets a tile skip what only the marked entries of a `where` need, if it has no mark.

So a careful path costs only the tiles that need it, and masking a failed matrix costs nothing.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .steps import Labels, Step, nanoseconds, skipped_unless

_UNREAD, _ALWAYS = -2, -1  # in place of the number of a set of marks
_MARKS, _MARKED, _OTHER = range(3)  # what a row of `where` reads
_TEST_NANOSECONDS, _NANOSECONDS_PER_MARK = 5, 1  # which a branch must be able to save


def with_branches(steps: Sequence[Step], homes: Labels, is_kept: NDArray[np.bool_]) -> list[Step]:
    """Some labels are kept for later steps. One that overwrites another gets that as its home."""
    is_read, is_own = is_kept.copy(), np.zeros_like(is_kept)
    for step in steps:
        is_own[step.writes] = True
    pieces: list[list[Step]] = []
    for step, arm in _arms(steps, is_kept):
        piece = [*arm, step]
        if step.name == "where":
            other, marks = step.reads[:, _OTHER], np.unique(step.reads[:, _MARKS])
            is_single = np.bincount(step.reads.reshape(-1))[other] == 1
            overwrites = is_own[other] & ~is_read[other] & is_single
            inside, outside = ([step.only(x)] * bool(x.any()) for x in (overwrites, ~overwrites))
            if nanoseconds(arm + inside) > _TEST_NANOSECONDS + len(marks) * _NANOSECONDS_PER_MARK:
                homes[step.writes[overwrites, 0]] = other[overwrites]
                is_read[step.reads] = True
                inside = (arm and with_branches(arm, homes, is_read)) + inside
                piece = skipped_unless(marks, inside) + outside
        for x in piece:
            is_read[x.reads] = True
        pieces.append(piece)
    return [step for piece in reversed(pieces) for step in piece]


def with_late_masks(steps: Sequence[Step], labels: int) -> list[Step]:
    """A `where` that is only stored waits until it may overwrite its other operand."""
    last_read, is_computed_from = np.zeros(labels, np.int64), np.zeros(labels, bool)
    for place, step in enumerate(steps):
        last_read[step.reads] = place
        is_computed_from[step.reads] |= bool(step.writes.size)
    written_at, places = np.zeros(labels), []
    for place, step in enumerate(steps):
        own = float(written_at[step.reads].max(initial=place))
        if step.name == "where" and not is_computed_from[step.writes].any():
            own = max(own, last_read[step.reads[:, _OTHER]].max() + 0.5)
        written_at[step.writes] = own
        places.append(own)
    return [steps[k] for k in np.argsort(places, kind="stable")]


def _arms(steps: Sequence[Step], is_kept: NDArray[np.bool_]) -> list[tuple[Step, list[Step]]]:
    """Return the steps that always run, last first, each with those that only its marks need."""
    needed_by = np.where(is_kept, _ALWAYS, _UNREAD)
    numbers: dict[frozenset[int], int] = {}
    arms: dict[int, list[Step]] = {}  # of the next `where` with each set of marks
    found: list[tuple[Step, list[Step]]] = []

    def read(labels: Labels, number: int) -> None:
        before = needed_by[labels]
        needed_by[labels] = np.where((before == _UNREAD) | (before == number), number, _ALWAYS)

    for step in reversed(steps):
        readers = {*needed_by[step.writes].reshape(-1).tolist()} - {_UNREAD}
        if len(readers) == 1 and (number := readers.pop()) != _ALWAYS:
            arms[number].insert(0, step)
            read(step.reads, number)
        elif step.name == "where":
            number = numbers.setdefault(frozenset(step.reads[:, _MARKS].tolist()), len(numbers))
            arms[number] = []
            found.append((step, arms[number]))
            read(step.reads[:, _MARKED], number)
            needed_by[step.reads[:, [_MARKS, _OTHER]]] = _ALWAYS
        else:
            found.append((step, []))
            needed_by[step.reads] = _ALWAYS
    return found
