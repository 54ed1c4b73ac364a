"""Writes the statements of a program for a given number of lanes, and chooses each one's layout.

A stored value lies in registers, with the lanes taking turns along one axis or each having a copy,
or in shared memory. A statement is a nest of loops that unroll, of which the lanes may share one.
The writer tries each choice, prices the reads and conversions that it would take, and keeps the
cheapest. With one lane there is nothing to choose, and no conversion but for run-time indices.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from ...core.types import Axes, Shape
from ..spec import ceil_div
from ..tuning import fused as tuning
from . import values
from .places import Global, Place, Registers, Shared, Statement
from .values import TYPES, ZERO, Index, Indices, Loop, Value, flattened, item_bytes, words

_LONGEST_PATTERN = 12  # Up to this cost, a pattern is worked out again wherever it is read.
_BARRIERS = 12  # the cost of a trip through shared memory, beside its loads and stores
ROLLED, SHARED_OUT = "chunk", "turn"  # the names of loops that are not unrolled
_MACROS = {ROLLED: "ROLLED", SHARED_OUT: "SHARED_OUT"}
SYNC = "warp::sync();"


class Reduction(NamedTuple):
    axes: Axes
    function: str  # takes the total so far and a term
    start: str
    across: str  # joins the totals of two lanes
    only_where: Value | None = None  # a pattern that says which terms count


class Rolled(NamedTuple):
    axis: int
    width: int  # the most entries along it that one trip takes
    name: str = ROLLED


@dataclass
class Reads:
    """What the expressions of one statement have asked for."""

    is_trial: bool = False
    places: set[Place] = field(default_factory=set)
    cost: float = 0
    converted: set[Value] = field(default_factory=set)  # in a trial, which converts nothing
    contiguous: set[Loop] = field(default_factory=set)  # They run along rows of shared memory.
    # The entries of values that it computes for itself: see rolling.py.
    names: dict[tuple[Value, Indices], str] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)


class Writer:
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.statements: list[Statement] = []
        self.includes: set[str] = set()
        self.configs: list[str] = []  # the lines that declare those of block kernels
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
    ) -> None:
        """Add a statement, which reads what has been asked for since the last one."""
        writes = [x.places[0] if isinstance(x, Value) else x for x in results]
        lines = [*self._reads.definitions, *lines]
        work += int(self._reads.cost)
        self.statements.append(
            Statement([*lines], self._reads.places, writes, work, repeated_work, scratch_words)
        )
        self._reads = Reads()

    def use(self, *places: Place) -> None:
        self._reads.places.update(places)

    @contextmanager
    def loop(self, shape: Shape) -> Iterator[Indices]:
        """Put the next statements in a rolled loop. They must convert no older value."""
        name, outer = self.name("matrix"), self.statements
        self.statements = []
        flat = Index(name, is_fixed=False)
        yield tuple(
            values.derived(f"({name} / {math.prod(shape[axis + 1 :])} % {n})", flat)
            if n > 1
            else ZERO
            for axis, n in enumerate(shape)
        )
        lines = [
            "#pragma unroll 1",
            f"for (int {name} = 0; {name} < {math.prod(shape)}; ++{name}) {{",
        ]
        self.statements, body = outer, self.statements
        outer.append(Statement(lines, body=body, trips=math.prod(shape)))

    def branched(
        self,
        mark: Value,
        if_marked: Callable[[], Sequence[Value]],
        usual: Sequence[Value],
        in_memory: Sequence[Value | None],
    ) -> list[Value]:
        """Compute the first values if any of the warp's problems has the mark, else the others.

        Each goes to its target `in_memory`, or with None to registers.
        """
        marked, condition = self.name("marked"), mark.at((ZERO,) * len(mark.shape))
        self.write([f"const bool {marked} = {condition};", f"if (warp::ballot({marked})) {{"])
        outer, self.active = self.active, f"{self.active} && {marked}"
        opening, targets = self.statements[-1], list[tuple[Value, int | None]]()
        with self._block():
            for x, given in zip(if_marked(), in_memory, strict=True):
                if given:
                    self.copied(x, given)
                    targets.append((given, None))
                    continue
                axis = self._cheapest_axis(x, None)
                declaration, target = self._declared(x.shape, x.dtype, axis)
                opening.lines.insert(0, f"{declaration};")
                targets.append((target, axis))
                self._assign("", target, x, axis)
        self.active = outer
        self.write(["} else {"])
        with self._block():
            for x, (target, axis) in zip(usual, targets, strict=True):
                if target in in_memory:
                    self.copied(x, target)
                else:
                    self._assign("", target, x, axis)
        self.write(["}"])
        return [target for target, _ in targets]

    @contextmanager
    def _block(self) -> Iterator[None]:
        """The next statements may not run, so no later one may read the tiles that they fill."""
        first, converted = len(self.statements), len(self._converted)
        yield
        while len(self._converted) > converted:
            self._converted.pop().places.pop()
        for statement in self.statements[first:]:
            statement.lines = [f"  {line}" for line in statement.lines]

    # Computing

    def reusable(self, x: Value) -> Value:
        """Return the same value in a form that is cheap to read many times."""
        is_cheap = x.cost <= (_LONGEST_PATTERN if x.is_pattern else 0)
        return x if is_cheap else self.computed(x)

    def evaluated(self, x: Value) -> Value:
        """The same for a value of which a statement reads each entry many times."""
        return self.reusable(x)

    def lasting(self, x: Value) -> Value:
        """The same for a value that several later statements read."""
        return self.reusable(x)

    def is_long(self, shape: Shape) -> bool:
        """Say whether loops over such a value stay rolled, so that registers cannot hold it."""
        return False

    def computed(self, x: Value, reduction: Reduction | None = None) -> Value:
        """Put a value in registers. Axes that are reduced stay, with extent 1."""
        axis = self._cheapest_axis(x, reduction)
        reduced = reduction.axes if reduction else ()
        shape = tuple(1 if own in reduced else n for own, n in enumerate(x.shape))
        declaration, result = self._declared(shape, x.dtype, axis)
        if reduction:
            self._reduce(declaration, result, x, axis, reduction)
        else:
            self._assign(declaration, result, x, axis)
        return result

    def _cheapest_axis(self, x: Value, reduction: Reduction | None) -> int | None:
        shared_out = [axis for axis, n in enumerate(x.shape) if n > 1 and self.lanes > 1]
        if not shared_out:
            return None
        return min([*shared_out, None], key=lambda axis: self._price(x, axis, reduction))

    def _declared(self, shape: Shape, dtype: str, axis: int | None) -> tuple[str, Value]:
        name, long_axes = self.name("v"), [own for own, n in enumerate(shape) if n > 1]
        entry = name + "".join(f"[{{{own}}}]" for own in long_axes)
        result = self.in_registers(entry, shape, dtype, axis if axis in long_axes else None)
        extents = [self.slots(shape[own]) if own == axis else shape[own] for own in long_axes]
        return f"{TYPES[dtype]} {name}{''.join(f'[{n}]' for n in extents)}", result

    def fragment(self, x: Value, axis: int | None) -> Value:
        """Copy a matrix to a `Fragment` by rows or by columns, or with None one for each lane."""
        name, (m, n) = self.name("f"), x.shape
        entry = f"{name}.at[{{1}}][{{0}}]" if axis == 1 else f"{name}.at[{{0}}][{{1}}]"
        kind, group = (
            "ColumnFragment" if axis == 1 else "Fragment",
            "Thread" if axis is None else "Lanes",
        )
        result = self.in_registers(entry, x.shape, x.dtype, axis)
        declaration = f"{kind}<{TYPES[x.dtype]}, {m}, {n}, {group}> {name}"
        self._assign(declaration, result, x, axis if self.lanes > 1 else None)
        return result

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

    def copied(self, x: Value, target: Value, prefix: Indices = ()) -> None:
        """Write a value to a tile, or to the part of it that starts with these indices."""
        outer, self._reads = self._reads, Reads()
        # By way of registers, or the compiler would keep the loads and stores in their order.
        if not (x.places and isinstance(x.places[0], Registers)):
            x = self.computed(x)
        source, tile = x.places[0], target.places[0]
        assert isinstance(source, Registers)
        assert isinstance(tile, Shared)
        index, loops = self._nest(x.shape, source.axis)
        line = (
            f"{tile_entry(tile, target.shape, prefix + index)} = {register_entry(source, index)};"
        )
        if source.axis is not None and x.shape[source.axis] > 1:
            *loops, _ = loops
            line = nested(loops, line)
            extent, slot = x.shape[source.axis], index[source.axis].slot
            line = (
                f"if (Lanes::holds<{extent}>({slot})) {{ {line} }}" if extent % self.lanes else line
            )
            line = nested([Loop(slot, self.slots(extent))], line)
        else:
            line = nested(loops, line)
            line = f"if (Lanes::rank() == 0) {{ {line} }}" if self.lanes > 1 else line
        self.use(source)
        self.write([SYNC, line, SYNC], tile, work=self.per_lane(x.shape, source.axis))
        self._reads = outer

    def _nest(
        self, shape: Shape, axis: int | None, rolled: Rolled | None = None
    ) -> tuple[Indices, list[Loop]]:
        """Return the index of each axis, and their loops, with that over the slots last.

        Along the `rolled` axis, only the loop within a chunk unrolls.
        """
        index, loops, last = list[Index](), list[Loop](), list[Loop]()
        for own, extent in enumerate(shape):
            if own == axis and extent > 1:
                last = [Loop("s", self.slots(extent))]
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

    def _rolled_axis(
        self, x: Value, axis: int | None, reduction: Reduction | None
    ) -> Rolled | None:
        """A long reduction stays a loop, which compiles sooner, though it reads only memory."""
        work = self.per_lane(x.shape, axis) * (x.cost + 1)
        if not reduction or work < tuning.ROLLED_FROM_WORK or self.lanes < tuning.ROLLED_FROM_LANES:
            return None
        long = (own for own in reduction.axes if own != axis and x.shape[own] > 4)
        return next((Rolled(own, 4) for own in long), None)

    def reads_only_registers(self, x: Value, axis: int) -> bool:
        """Say whether lanes that take turns along this axis can read a value without memory."""
        outer, self._reads = self._reads, Reads(is_trial=True)
        x.at(self._nest(x.shape, axis)[0])
        reads, self._reads = self._reads, outer
        return not reads.converted and all(isinstance(place, Registers) for place in reads.places)

    def _price(self, x: Value, axis: int | None, reduction: Reduction | None) -> float:
        outer, self._reads = self._reads, Reads(is_trial=True)
        x.at(self._nest(x.shape, axis, self._rolled_axis(x, axis, reduction))[0])
        cost, self._reads = self._reads.cost, outer
        reduced = reduction.axes if reduction else ()
        results = self.per_lane(
            tuple(1 if i in reduced else n for i, n in enumerate(x.shape)), axis
        )
        shuffles = 3 * math.log2(self.lanes) * (axis in reduced)
        return (
            cost + self.per_lane(x.shape, axis) * x.cost + results * words(x.dtype) * (1 + shuffles)
        )

    def _assign(self, declaration: str, result: Value, x: Value, axis: int | None) -> None:
        (index, loops), place = self._nest(x.shape, axis), result.places[0]
        assert isinstance(place, Registers)
        target, expression = register_entry(place, index), x.at(index)
        lines = [f"{declaration};"] * bool(declaration)
        if declaration.endswith(f" {target}"):
            lines = [f"const {declaration} = {expression};"]
        else:
            lines.append(nested(loops, self._body(f"{target} = {expression};")))
        self.write(lines, result, work=self.per_lane(x.shape, axis) * x.cost)

    def _reduce(
        self, declaration: str, result: Value, x: Value, axis: int | None, reduction: Reduction
    ) -> None:
        index, loops = self._nest(x.shape, axis, self._rolled_axis(x, axis, reduction))
        place = result.places[0]
        assert isinstance(place, Registers)
        total = register_entry(place, index)
        step = f"{reduction.function}({total}, {x.at(index)})"
        conditions = [values.stretched(reduction.only_where, index)] if reduction.only_where else []
        is_split = axis is not None and axis in reduction.axes
        if axis is not None and is_split and x.shape[axis] % self.lanes:
            conditions.append(f"Lanes::holds<{x.shape[axis]}>(s)")
        if conditions:
            step = f"xp::where({' && '.join(conditions)}, {step}, {total})"
        summed = {loop for own in reduction.axes for loop in index[own].loops}
        kept = [loop for loop in loops if loop not in summed]
        # Each chunk of shared memory is then used at once, by every slot.
        contiguous = self._reads.contiguous if self.lanes > 1 else set()
        loops.sort(key=lambda x: (is_unrolled(x), x.name == "s", x in contiguous, x in summed))
        lines = [f"{declaration}{{}};"]
        if reduction.start != values.literal(0, x.dtype):
            lines.append(nested(kept, f"{total} = {reduction.start};"))
        work = self.per_lane(x.shape, axis) * (x.cost + 1)
        trips = loops[0].trips if loops and not is_unrolled(loops[0]) else 1
        work, self._reads.cost = work // trips, self._reads.cost / trips
        repeated_work = (trips - 1) * (work + int(self._reads.cost))
        lines.append(nested(loops, self._body(f"{total} = {step};")))
        if is_split:
            join = f"[](auto x, auto y) {{ return {reduction.across}(x, y); }}"
            commutes = "true" if reduction.across == "xp::add" else "false"
            lines.append(
                nested(kept, f"{total} = across_lanes<Lanes, {commutes}>({total}, {join});")
            )
            work += 2 * place.words * self.lanes.bit_length()
        self.write(lines, result, work=work, repeated_work=repeated_work)

    def _body(self, statement: str) -> str:
        """Put the definitions that a loop's statement needs in front of it."""
        lines, self._reads.definitions = self._reads.definitions, []
        return (
            "".join(["{", *(f"\n      {x}" for x in (*lines, statement)), "\n    }"])
            if lines
            else statement
        )

    # Reading

    def _read(self, x: Value, index: Indices) -> str:
        """Read from the cheapest place that can serve this index, or from a new tile."""
        reads, place = self._reads, x.places[0]
        times = values.trips(index) * words(x.dtype)
        if isinstance(place, Global):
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
        if not any(i.slot for i in index):
            reads.contiguous.update(*[i.loops for i in index if i != ZERO][-1:])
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


def nested(loops: Sequence[Loop], statement: str) -> str:
    return "".join(f"{_MACROS.get(i, 'UNROLLED')}({i}, {n}) " for i, n in loops) + statement


def is_unrolled(loop: Loop) -> bool:
    return loop.name not in _MACROS
