"""Fuses a program's loops, places its buffers, and packs it for native/lapack/program.hpp."""

import ctypes
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from ...core.plan.operands import Operand, merge_axes
from ...core.types import Shape
from .. import tuning
from .job import MOST_ARRAYS
from .loops import Loop
from .speculation import Unsupported
from .views import IN_ROW, IN_SCRATCH, Buffer, View

# The first are the kinds of a native `Step`. The last is a map whose loop does a whole matrix.
MAP, CALL, GUARD, EXIT, FUSION, WHOLE = range(6)
_RANK = 3  # of a map
_STEP = struct.Struct(f"q2P{_RANK + 1 + MOST_ARRAYS * (2 + _RANK)}q")
_ALIGNMENT = 64


class Step(NamedTuple):
    """The steps after a guard, up to the exit that matches it, are for a mark that is set."""

    kind: int
    views: Sequence[View]  # Those of a map have one shape, and it writes the last.
    loop: Loop = Loop(0)
    state: int = 0  # of an exit
    maps: Sequence["Step"] = ()  # of a fusion


def assembled(steps: Sequence[Step], kept: list[object]) -> bytes:
    """What the code points to is added to `kept`."""
    steps = _fused(steps)
    uses = Counter(buffer for step in steps for buffer in {x.buffer for x in step.views})
    row_bytes = 0
    for step in (x for x in steps if x.kind == FUSION):
        (rows, _), _ = step.views[0].spans
        for buffer in {x.views[-1].buffer for x in step.maps}:
            if buffer.base == IN_SCRATCH and uses[buffer] == 1:
                buffer.base, buffer.size = IN_ROW, buffer.size // rows
        row_bytes = max(row_bytes, _allocate(step.maps, IN_ROW))
    sizes = struct.pack("2q", _allocate(steps, IN_SCRATCH), row_bytes)
    skips, open_guards = {}, []
    for place, step in enumerate(steps):
        if step.kind == GUARD:
            open_guards.append(place)
        elif step.kind == EXIT and open_guards:
            guard = open_guards.pop()
            skips[guard] = place - guard
    return sizes + b"".join(_packed(x, skips.get(k, x.state), kept) for k, x in enumerate(steps))


def _fused(steps: Sequence[Step]) -> list[Step]:
    """Join the maps of large tables, whose intermediate rows then stay in the cache.

    Any other step goes ahead of the open fusion, unless it depends on that.
    """
    done, maps = list[Step](), list[Step]()
    read, written = set[Buffer](), set[Buffer]()

    for step in steps:
        table, result = _table(step), [x.buffer for x in step.views[-1:]]
        follows = [x for x in step.views if x.buffer in written]
        overwrites = not read.isdisjoint(result)
        if table and maps and table == _table(maps[0]):
            ends = overwrites or not all(map(_by_rows, follows))
        else:
            ends = overwrites or bool(follows) or step.kind in (GUARD, EXIT)
        if ends and maps:
            done.append(Step(FUSION, [x for y in maps for x in y.views], maps=maps))
            maps, read, written = [], set(), set()
        if table and (not maps or table == _table(maps[0])):
            maps.append(step)
            read.update(x.buffer for x in step.views[:-1])
            written.update(result)
        else:
            done.append(step)
    return done


def _table(step: Step) -> Shape:
    """Return the rows and columns of a map that may be fused, or nothing."""
    shape = tuple(n for n, _ in step.views[-1].spans) if step.kind == MAP else ()
    is_large = len(shape) == 2 and min(shape) >= tuning.LEAST_FUSED_ROW
    return shape if is_large and _by_rows(step.views[-1]) else ()


def _by_rows(x: View) -> bool:
    """Say whether each of its rows lies within the same row of its buffer."""
    (rows, between_rows), (columns, stride) = x.spans
    last = x.offset + (columns - 1) * stride
    return rows * between_rows == x.buffer.size and max(x.offset, last) < between_rows


def _allocate(steps: Sequence[Step], base: int) -> int:
    """Place each buffer in the last one of its size that was freed. Return the bytes of all."""
    last_step = {x.buffer: step for step in steps for x in step.views}
    free: dict[int, list[int]] = defaultdict(list)
    placed, end = set[Buffer](), 0
    for step in steps:
        buffers = dict.fromkeys(x.buffer for x in step.views if x.buffer.base == base)
        for buffer in (x for x in buffers if x not in placed):
            placed.add(buffer)
            if free[buffer.size]:
                buffer.start = free[buffer.size].pop()
            else:  # Some of NumPy's loops take arrays that touch for ones that overlap.
                buffer.start, end = end, end + (buffer.size // _ALIGNMENT + 2) * _ALIGNMENT
        for buffer in buffers:
            if last_step[buffer] is step:
                free[buffer.size].append(buffer.start)
    return end


def _packed(step: Step, number: int, kept: list[object]) -> bytes:
    if step.kind == FUSION:
        (rows, _), (columns, _) = step.views[0].spans
        maps = b"".join(
            _words(x, (1, rows, columns), map(_in_a_fusion, x.views)) for x in step.maps
        )
        kept.append(memory := (ctypes.c_int64 * (len(maps) // 8)).from_buffer_copy(maps))
        whole = Step(FUSION, (), Loop(0, ctypes.addressof(memory)))
        return _words(whole, (len(step.maps), rows, 0))
    if step.kind == WHOLE:
        return _words(step._replace(kind=MAP), (1, 1, step.views[0].spans[-1][0]))
    if step.kind != MAP:
        return _words(step, (number, 0, 0))
    operands = [Operand(x.strides, (), ()) for x in step.views]
    extents, operands = merge_axes(step.views[0].shape, operands)
    if (missing := _RANK - len(extents)) < 0:
        raise Unsupported("a step has too many axes")
    return _words(
        step, (1,) * missing + extents, [(0,) * missing + x.batch_strides for x in operands]
    )


def _in_a_fusion(x: View) -> Shape:
    (_, between_rows), (_, stride) = x.spans
    return 0, between_rows * (x.buffer.base != IN_ROW), stride


def _words(step: Step, extents: Shape, strides: Iterable[Shape] = ()) -> bytes:
    words = []
    for x, own in zip_longest(step.views, strides):
        words += [x.buffer.base, x.buffer.start + x.offset, *(own or (0,) * _RANK)]
    words += [0] * ((MOST_ARRAYS - len(step.views)) * (2 + _RANK))
    return _STEP.pack(step.kind, *step.loop, *extents, len(step.views), *words)
