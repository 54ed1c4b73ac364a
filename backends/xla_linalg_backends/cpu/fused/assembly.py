"""From steps to instructions: it sorts them into stages, and gives each label a slot."""

import ctypes
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.types import Shape
from .. import extension
from . import native
from .branches import with_branches, with_late_masks
from .chains import chained
from .slots import assign_slots
from .steps import Labels, Step, flattened, held_as, nanoseconds, parts_of

ONCE, PER_ROW, PER_TILE = STAGES = range(3)


class Operand(NamedTuple):
    """All that instructions need to know of an array."""

    dtype: str
    core: Shape
    strides: Shape  # of the core, in elements
    conjugated: bool
    stage: int  # as often as its numbers change
    segment: int  # of problems, if it is a sum over them

    def offsets(self) -> NDArray[np.int64]:
        """Return where each real number of a problem lies, in bytes."""
        item, parts = np.dtype(self.dtype).itemsize, parts_of(self.dtype)
        offsets = np.zeros((), np.int64)
        for extent, stride in zip(self.core, self.strides, strict=True):
            offsets = offsets[..., None] + np.arange(extent) * stride * item
        return (offsets[..., None] + np.arange(parts) * item // parts).reshape(-1)


class Assembly:
    """It owns all that its instructions point to."""

    def __init__(
        self,
        steps: Sequence[Step],
        is_wide: bytes,
        operands: Sequence[Operand],
        instruction_set: str,
    ) -> None:
        self._operands, self._is_wide = operands, bytearray(is_wide)
        stages = self._staged([own for step in steps for own in self._addressed(step)])
        self.block_nanoseconds = nanoseconds(stages[PER_TILE])
        homes = np.arange(len(self._is_wide))
        joined = with_late_masks(chained(stages[PER_TILE], len(homes)), len(homes))
        stages[PER_TILE] = with_branches(joined, homes, np.zeros(len(homes), bool))
        while (homes[homes] != homes).any():
            homes = homes[homes]
        stages = [*map(flattened, stages)]
        block = native.block_size(instruction_set)
        slots, self.block_bytes = assign_slots(stages, homes, self._is_wide, block)
        self.steps = [step for stage in stages for step in stage]
        self.tables = _adjacent([_table(step, slots) for step in self.steps])
        self.states = len(self.steps)
        instructions = (
            native.Instruction(
                extension.instruction(instruction_set, step.name, step.dtype),
                table.ctypes.data,
                *table.shape,
                state,
                (ctypes.addressof(step.site),) if step.site else step.arguments,
            )
            for state, (step, table) in enumerate(zip(self.steps, self.tables, strict=True))
        )
        self.stages = tuple(
            native.Stage((native.Instruction * n)(*(next(instructions) for _ in range(n))), n)
            for n in map(len, stages)
        )

    def _new_labels(self, like: Labels) -> Labels:
        first = len(self._is_wide)
        self._is_wide += bytes([self._is_wide[like.flat[0]]]) * like.size
        return np.arange(first, len(self._is_wide), dtype=np.int32).reshape(like.shape)

    def _addressed(self, step: Step) -> Iterator[Step]:
        """Give a load or a store its offsets, and the quickest instructions for those."""
        if step.name not in ("load", "store"):
            yield step
            return
        assert step.words is not None
        operand, is_imaginary = self._operands[step.arguments[0]], step.words % 2 == 1
        step = step._replace(words=operand.offsets()[step.words])
        if operand.segment:
            details = *step.arguments, operand.segment, native.SUM_KINDS.index(step.dtype)
            yield step._replace(name="sum_over_batch", dtype=held_as(step.dtype), arguments=details)
        elif operand.conjugated and parts_of(operand.dtype) == 2 and is_imaginary.any():
            imaginary, loaded = step.writes[is_imaginary], step.writes.copy()
            loaded[is_imaginary] = negatives = self._new_labels(imaginary)
            yield from self._in_windows(step._replace(writes=loaded), operand)
            yield Step("negative", step.dtype, imaginary, negatives)
        else:
            yield from self._in_windows(step, operand)

    def _in_windows(self, step: Step, operand: Operand) -> Iterator[Step]:
        assert step.words is not None
        if not step.dtype.startswith("float") or operand.stage != PER_TILE:
            yield step
            return
        is_load, item = step.name == "load", np.dtype(step.dtype).itemsize
        labels = (step.writes if is_load else step.reads)[:, 0]
        starts, members = _windows(step.words.tolist(), operand.offsets(), item, is_load)
        if len(starts):
            table = labels[members]
            if (members < 0).any():
                table[members < 0] = self._new_labels(table[members < 0])
            sides = (table, table[:, :0]) if is_load else (table[:, :0], table)
            yield Step(f"{step.name}_windows", step.dtype, *sides, step.arguments, starts)
        is_left = np.ones(len(labels), bool)
        is_left[members[members >= 0]] = False
        if is_left.any():
            yield step.only(is_left)

    def _staged(self, steps: Sequence[Step]) -> list[list[Step]]:
        """Each row runs only as often as what it reads changes."""
        stages: list[list[Step]] = [[] for _ in STAGES]
        stage_of = np.zeros(len(self._is_wide), np.int8)
        for step in steps:
            if not step.writes.size:
                stages[PER_TILE].append(step)
                continue
            if step.name.startswith("load"):
                own = np.array([self._operands[step.arguments[0]].stage])
            else:
                own = stage_of[step.reads].max(1, initial=ONCE)
            stage_of[step.writes] = own[:, None]
            found = {*own.tolist()}
            for stage in found:
                stages[stage].append(step if len(found) == 1 else step.only(own == stage))
        return stages


def _windows(
    offsets: list[int], whole: NDArray[np.int64], item: int, is_load: bool
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return where each window starts, and the place among `offsets` of each of its numbers.

    A load may take numbers that nothing needs, whose place is -1, from within the `whole` problem.
    """
    width = native.WINDOW_BYTES // item
    places = {offset: place for place, offset in enumerate(offsets)}
    lowest, last_start = int(whole.min()), int(whole.max()) - (width - 1) * item
    starts, members, end = [], [], lowest
    for offset in sorted(places) if last_start >= lowest else ():
        if offset >= end:
            start = min(offset, last_start)
            covered = range(start, start + width * item, item)
            own = [-1 if is_load and x < offset else places.get(x, -1) for x in covered]
            if own.count(-1) <= (width - 2) * is_load:
                starts.append(start)
                members.append(own)
                end = covered.stop
    return np.array(starts, np.int64), np.array(members, np.int64).reshape(-1, width)


def _table(step: Step, slots: Labels) -> Labels:
    columns = [slots[step.writes], slots[step.reads]]
    if step.words is not None:
        columns.append(step.words.astype(np.int64)[:, None].view(np.int32))
    return np.concatenate(columns, 1)


def _adjacent(tables: Sequence[Labels]) -> list[Labels]:
    """In one array the processor fetches each table ahead, which saves 2 to 4 % of a step."""
    pieces = np.split(np.concatenate(tables, None), np.cumsum([x.size for x in tables]))
    return [piece.reshape(x.shape) for piece, x in zip(pieces, tables, strict=False)]
