"""Writes the statements of a program for a given number of lanes, and chooses each one's layout.

A statement is a nest of loops that unroll, of which the lanes may share one. The writer tries each
choice, prices the reads and conversions that it would take, and keeps the cheapest.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...core.types import Axes, Shape
from ..tuning import fused as tuning
from . import values
from .nests import Rolled, is_unrolled, nest, nested
from .places import Registers, Shared, Statement
from .storage import Reads, Storage, register_entry, tile_entry
from .values import TYPES, ZERO, Index, Indices, Loop, Value, words

_LONGEST_PATTERN = 12  # Up to this cost, a pattern is worked out again wherever it is read.
SYNC = "warp::sync();"


class Reduction(NamedTuple):
    axes: Axes
    function: str  # takes the total so far and a term
    start: str
    across: str  # joins the totals of two lanes
    only_where: Value | None = None  # a pattern that says which terms count


class Writer(Storage):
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

    def copied(self, x: Value, target: Value, prefix: Indices = ()) -> None:
        outer, self._reads = self._reads, Reads()
        # By way of registers, or the compiler would keep the loads and stores in their order.
        if not (x.places and isinstance(x.places[0], Registers)):
            x = self.computed(x)
        source, tile = x.places[0], target.places[0]
        assert isinstance(source, Registers)
        assert isinstance(tile, Shared)
        index, loops = nest(self.lanes, x.shape, source.axis)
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
        x.at(nest(self.lanes, x.shape, axis)[0])
        reads, self._reads = self._reads, outer
        return not reads.converted and all(isinstance(place, Registers) for place in reads.places)

    def _price(self, x: Value, axis: int | None, reduction: Reduction | None) -> float:
        outer, self._reads = self._reads, Reads(is_trial=True)
        x.at(nest(self.lanes, x.shape, axis, self._rolled_axis(x, axis, reduction))[0])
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
        (index, loops), place = nest(self.lanes, x.shape, axis), result.places[0]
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
        index, loops = nest(self.lanes, x.shape, axis, self._rolled_axis(x, axis, reduction))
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
        # Each chunk of memory is then used at once, by every slot.
        contiguous = self._reads.contiguous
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
