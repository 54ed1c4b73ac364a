"""Joins elementwise steps into the chains of native/fused/chains.hpp."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .steps import Labels, Step

_LINKS = (
    *("add", "multiply", "subtract", "subtract_from", "divide", "divide_into"),
    *("square", "negative", "abs", "exp"),
)
_REVERSED = {"subtract": "subtract_from", "divide": "divide_into"}
_GROUP, _MOST_LINKS = 4, 15
_LEAST_ROWS = 8


class _Chain(NamedTuple):
    links: list[str]
    reads: Labels
    nanoseconds: float


def chained(steps: Sequence[Step], labels: int) -> list[Step]:
    """A step joins the one that alone reads its results, if that reads each of them in one row."""
    uses = np.bincount(np.concatenate([x.reads.reshape(-1) for x in steps]), minlength=labels)
    writer, row_of = np.full(labels, -1), np.zeros(labels, np.int32)
    chains: dict[int, _Chain] = {}
    joined: set[int] = set()
    for place, step in enumerate(steps):
        name, reads = step.name, step.reads
        if name not in _LINKS or not step.dtype.startswith("float") or len(reads) < _LEAST_ROWS:
            continue
        if is_square := name == "multiply" and bool((reads[:, 0] == reads[:, 1]).all()):
            name, reads = "square", reads[:, :1]
        chains[place] = _Chain([name], reads, step.nanoseconds)
        for side, x in enumerate(reads.T):
            earlier = chains.get(source := int(writer[x[0]]))
            if not earlier or len(earlier.reads) != len(x) or len(earlier.links) == _MOST_LINKS:
                continue
            if (writer[x] == source).all() and (uses[x] == 1 + is_square).all():
                chains[place] = _Chain(
                    [*earlier.links, _REVERSED.get(name, name) if side else name],
                    np.concatenate([earlier.reads[row_of[x]], np.delete(reads, side, 1)], 1),
                    earlier.nanoseconds + step.nanoseconds,
                )
                joined.add(source)
                break
        writer[step.writes], row_of[step.writes[:, 0]] = place, np.arange(len(reads))
    return [
        _as_step(step, chains[place]) if place in chains else step
        for place, step in enumerate(steps)
        if place not in joined
    ]


def _as_step(last: Step, chain: _Chain) -> Step:
    links, reads, time = chain
    if len(links) == 1 and links != ["exp"]:
        return last
    rows = np.arange(len(reads) + -len(reads) % _GROUP).clip(max=len(reads) - 1)
    code = sum((1 + _LINKS.index(name)) << 4 * k for k, name in enumerate(links))
    tables, operands = (last.writes[rows], reads[rows]), range(reads.shape[1])
    return Step("chain", last.dtype, *tables, (code,), nanoseconds=time, overwrites=operands)
