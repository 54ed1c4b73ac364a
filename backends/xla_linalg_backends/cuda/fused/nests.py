"""The nest of loops in which a statement visits the entries of a value."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core.types import Shape
from ..spec import ceil_div
from .values import ZERO, Index, Indices, Loop

ROLLED, SHARED_OUT = "chunk", "turn"  # the names of loops that are not unrolled
_MACROS = {ROLLED: "ROLLED", SHARED_OUT: "SHARED_OUT"}


class Rolled(NamedTuple):
    axis: int
    width: int  # the most entries along it that one trip takes
    name: str = ROLLED


def nest(
    lanes: int, shape: Shape, axis: int | None, rolled: Rolled | None = None
) -> tuple[Indices, list[Loop]]:
    """Return the index of each axis, and their loops, with that over the slots last.

    Along the `rolled` axis, only the loop within a chunk unrolls.
    """
    index, loops, last = list[Index](), list[Loop](), list[Loop]()
    for own, extent in enumerate(shape):
        if own == axis and extent > 1:
            last = [Loop("s", ceil_div(extent, lanes))]
            index.append(Index(f"own<Lanes, {extent}>(s)", False, frozenset(last), "s"))
        elif rolled and own == rolled.axis:
            width = math.gcd(extent, rolled.width)
            pair = Loop(rolled.name, extent // width), Loop("e", width)
            index.append(Index(f"({rolled.name} * {width} + e)", False, frozenset(pair)))
            loops += pair
        elif extent > 1:
            loops.append(Loop("ijkl"[len(loops)] if len(loops) < 4 else f"i{own}", extent))
            index.append(Index(loops[-1].name, loops=frozenset(loops[-1:])))
        else:
            index.append(ZERO)
    return tuple(index), loops + last


def nested(loops: Sequence[Loop], statement: str) -> str:
    return "".join(f"{_MACROS.get(i, 'UNROLLED')}({i}, {n}) " for i, n in loops) + statement


def is_unrolled(loop: Loop) -> bool:
    return loop.name not in _MACROS
