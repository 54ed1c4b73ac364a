"""Declares a program's stored values, and reads each from the cheapest place that has it.

A value lies in registers, with the lanes taking turns along one axis or each having a copy, or in
shared memory. With one lane there is no conversion but for run-time indices.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from ...core.types import Shape
from ..spec import ceil_div
from . import values
from .places import Global, Place, Registers, Shared, Statement
from .values import TYPES, ZERO, Index, Indices, Loop, Value, flattened, item_bytes, words

_BARRIERS = 12  # the cost of a trip through shared memory, beside its loads and stores
_MOST_SINGLE_READS = 256  # of an input. A lone lane reads a larger one in chunks, and so in order.


@dataclass
class Reads:
    """What the expressions of one statement have asked for."""

    is_trial: bool = False
    places: set[Place] = field(default_factory=set)
    cost: float = 0
    converted: set[Value] = field(default_factory=set)  # in a trial, which converts nothing
    contiguous: set[Loop] = field(default_factory=set)  # They run along rows in memory.
    # The entries of values that it computes for itself: see rolling.py.
    names: dict[tuple[Value, Indices], str] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)


class Storage(ABC):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.statements: list[Statement] = []
        self.includes: set[str] = set()
        self.configs: dict[str, str] = {}  # the names of those of block kernels, by their members
        self.block_warps = 0  # See `Emitted`.
        self.active = "task.active()"  # whether the next statements' results matter to a problem
        self._reads = Reads()
        self._numbers = count()
        self._converted: list[Value] = []  # those that have gained a tile, in order

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def slots(self, extent: int) -> int:
        return ceil_div(extent, self.lanes)

    def per_lane(self, shape: Shape, axis: int | None) -> int:
        return math.prod(self.slots(n) if own == axis else n for own, n in enumerate(shape))

    def stored(self, shape: Shape, dtype: str, place: Place) -> Value:
        value: Value = Value(shape, dtype, lambda index: self._read(value, index), places=[place])
        return value

    def in_registers(self, entry: str, shape: Shape, dtype: str, axis: int | None = None) -> Value:
        """Return a value that the next statement will leave in registers."""
        place = Registers(
            entry, axis if self.lanes > 1 else None, self.per_lane(shape, axis) * words(dtype)
        )
        return self.stored(shape, dtype, place)

    def in_tile(self, shape: Shape, dtype: str, split: int | None = None) -> Value:
        """Return a value that a later statement will leave in shared memory."""
        if split is None:  # A longer row is copied in wider chunks.
            long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]
            split = long_axes[-1] if long_axes and self.lanes > 1 else 0
        rows, columns = math.prod(shape[:split]), math.prod(shape[split:])
        kind = f"Tile<{TYPES[dtype]}, {rows}, {columns}, Lanes>"
        place = Shared(self.name("tile"), kind, self.tile_bytes(rows, columns, dtype), split)
        return self.stored(shape, dtype, place)

    def tile_bytes(self, rows: int, columns: int, dtype: str) -> int:
        """See `SharedFragment`."""
        chunk = math.gcd(16, columns * item_bytes(dtype))
        chunks = rows * (columns * item_bytes(dtype) // chunk | (self.lanes > 1))
        if self.lanes * chunk < 128:
            chunks = (self.slots(chunks) | 1) * self.lanes
        return ceil_div(32 // self.lanes * chunks * chunk, 16) * 16

    def write(
        self,
        lines: Sequence[str],
        *results: Value | Place,
        work: int = 1,
        repeated_work: int = 0,
        scratch_words: int = 0,
        call: str = "",
    ) -> None:
        """Add a statement, which reads what has been asked for since the last one."""
        writes = [x.places[0] if isinstance(x, Value) else x for x in results]
        lines = [*self._reads.definitions, *lines]
        work += int(self._reads.cost)
        self.statements.append(
            Statement(lines, self._reads.places, writes, work, repeated_work, scratch_words, call)
        )
        self._reads = Reads()

    def use(self, *places: Place) -> None:
        self._reads.places.update(places)

    def read_later(self, x: Value, index: Indices) -> tuple[str, set[Place]]:
        """Return the expression of an entry for a later statement, and the places that it reads."""
        outer, self._reads = self._reads, Reads()
        text = x.at(index)
        reads, self._reads = self._reads, outer
        return text, reads.places

    def tile_of(self, x: Value) -> Shared:
        """Return a tile that holds a value, which is stored from then on."""
        for place in x.places:
            if isinstance(place, Shared):
                return place
        (place,) = (tile := self.in_tile(x.shape, x.dtype)).places
        assert isinstance(place, Shared)
        self.copied(x, tile)
        if x.places:
            x.places.append(place)
            self._converted.append(x)
        return place

    @abstractmethod
    def copied(self, x: Value, target: Value, prefix: Indices = ()) -> None:
        """Write a value to a tile, or to the part of it that starts with these indices."""

    def _read(self, x: Value, index: Indices) -> str:
        """Read from the cheapest place that can serve this index, or from a new tile."""
        reads, place = self._reads, x.places[0]
        times = values.trips(index) * words(x.dtype)
        along_rows = [i.loops for i in index if i != ZERO][-1:]
        if isinstance(place, Global):
            if self.lanes == 1 and x.size > _MOST_SINGLE_READS:
                reads.contiguous.update(*along_rows)
            reads.places.add(place)
            reads.cost += times
            return f"{place.name}({flattened(index, x.shape).text})"
        is_converted = isinstance(x.places[-1], Shared) or x in reads.converted
        conversion = (
            0 if is_converted or not isinstance(place, Registers) else place.words + _BARRIERS
        )
        if isinstance(place, Registers):
            cost, text = self._from_registers(place, x.shape, index)
            # A single thread's tile takes much shared memory.
            if cost * times <= times / 2 + conversion * (1 if self.lanes > 1 else 8):
                reads.places.add(place)
                reads.cost += cost * times
                return text
        reads.cost += times / 2 + conversion
        if reads.is_trial:
            reads.converted.add(x)
            return ""
        tile = self.tile_of(x)
        reads.places.add(tile)
        if self.lanes > 1 and not any(i.slot for i in index):
            reads.contiguous.update(*along_rows)
        return tile_entry(tile, x.shape, index)

    def _from_registers(self, place: Registers, shape: Shape, index: Indices) -> tuple[float, str]:
        """Return the cost of one read, or inf if it cannot be done, and its expression."""
        local, lane = list(index), None
        if place.axis is not None:
            line = index[place.axis]
            if not (line.slot or line.is_fixed):
                return math.inf, ""
            lane = None if line.slot else line.text
            local[place.axis] = Index(line.slot or f"{lane} / {self.lanes}")
        unknown = [axis for axis, i in enumerate(local) if not i.is_fixed]
        if len(unknown) > (lane is None):
            return math.inf, ""
        for axis in unknown:
            local[axis] = Index("at")
        text = place.entry.format(*(i.text for i in local))
        for axis in unknown:
            picked = f"pick<{shape[axis]}>({index[axis].text}, [&](int at) {{ return {text}; }})"
            return shape[axis] - 1, picked
        return (0, text) if lane is None else (1.5, f"from_lane<Lanes>({text}, {lane})")


def register_entry(place: Registers, index: Indices) -> str:
    return place.entry.format(*(i.slot or i.text for i in index))


def tile_entry(tile: Shared, shape: Shape, index: Indices) -> str:
    row = flattened(index[: tile.split], shape[: tile.split])
    column = flattened(index[tile.split :], shape[tile.split :])
    return f"{tile.name}[group]({row.text}, {column.text})"
