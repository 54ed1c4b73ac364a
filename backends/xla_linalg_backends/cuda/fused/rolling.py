"""Writes a heavy program with loops that stay rolled, since compile time follows unrolled length.

Registers need constant indices, so matrices lie in memory. To spare that, an elementwise result is
not stored at all: each loop that needs an entry computes it again, once.
"""

import math

from ...core.types import Shape
from ..tuning import fused as tuning
from . import values
from .places import Global, Registers, Shared
from .values import TYPES, ZERO, Indices, Value, flattened, item_bytes
from .writer import ROLLED, SYNC, Reads, Reduction, Rolled, Writer, nested, tile_entry

_LONGEST_CHAIN = 160  # in instructions. The result of a longer one is stored.
_SHORT_BODY = 40  # instructions. A trip takes several such entries, whose loads then merge.
_CHEAP_ENTRY = 6  # instructions, which may be unrolled for each entry of a fragment
_UNCOALESCED = 8  # the cost of a load for which each lane needs another sector


class RollingWriter(Writer):
    def __init__(self, lanes: int) -> None:
        super().__init__(lanes)
        self._chains: list[int] | None = None  # It is a list while `_chain` collects them.

    def is_long(self, shape: Shape) -> bool:
        is_matrix = sum(extent > 1 for extent in shape) > 1
        return is_matrix and math.prod(shape) >= tuning.LONG_VALUE * self.lanes

    def reusable(self, x: Value) -> Value:
        if not (x.cost and self.is_long(x.shape)):
            return super().reusable(x)
        chain = self._chain(x)
        if chain > _LONGEST_CHAIN:
            return self.computed(x)

        def at(index: Indices) -> str:
            reads = self._reads
            if self._chains is not None:
                self._chains.append(chain)
                return ""
            if (x, index) not in reads.names:
                expression, name = x.at(index), "t" if reads.is_trial else self.name("t")
                reads.definitions.append(f"const {TYPES[x.dtype]} {name} = {expression};")
                reads.cost += x.cost * values.trips(index)
                reads.names[x, index] = name
            return reads.names[x, index]

        return Value(x.shape, x.dtype, at, 1, x.is_pattern)

    def evaluated(self, x: Value) -> Value:
        return self.computed(x) if x.cost and self.is_long(x.shape) else super().reusable(x)

    def computed(self, x: Value, reduction: Reduction | None = None) -> Value:
        if reduction or not self.is_long(x.shape):
            return super().computed(x, reduction)
        self.copied(x, tile := self.in_tile(x.shape, x.dtype))
        return tile

    def fragment(self, x: Value, axis: int | None) -> Value:
        is_costly = self.is_long(x.shape) and self._entry_cost(x) > _CHEAP_ENTRY
        return super().fragment(self.computed(x) if is_costly else x, axis)

    def copied(self, x: Value, target: Value, prefix: Indices = ()) -> None:
        place, is_in_registers = target.places[0], x.places and isinstance(x.places[0], Registers)
        if not self.is_long(x.shape) or (is_in_registers and isinstance(place, Shared)):
            return super().copied(x, target, prefix)
        outer, self._reads = self._reads, Reads()
        axis = self._cheapest_axis(x, None) if isinstance(place, Shared) else _last_axis(x.shape)
        assert axis is not None
        index, loops = self._nest(x.shape, axis, self._rolled_axis(x, axis, None))
        chunks, *inner = sorted(loops, key=lambda loop: loop.name != ROLLED)
        if isinstance(place, Shared):
            entry = tile_entry(place, target.shape, prefix + index)
        else:
            assert isinstance(place, Global)
            entry = f"{place.name}({flattened(index, x.shape).text})"
        # By way of registers, or the compiler would keep the loads and stores in their order.
        name = self.name("v")
        own = name + "".join(f"[{loop.name}]" for loop in inner)
        guard = f"if (Lanes::holds<{x.shape[axis]}>(s)) " * bool(x.shape[axis] % self.lanes)
        lines = [
            f"{TYPES[x.dtype]} {name}{''.join(f'[{loop.trips}]' for loop in inner)};",
            nested(inner, self._body(f"{own} = {x.at(index)};")),
            nested(inner, f"{guard}{entry} = {own};"),
        ]
        lines = [SYNC, nested([chunks], "{"), *(f"  {line}" for line in lines), "}", SYNC]
        total = self.per_lane(x.shape, axis) * (x.cost + 1) + int(self._reads.cost)
        work, self._reads.cost = total // chunks.trips, 0
        results = [place] if isinstance(place, Shared) else []
        self.write(lines, *results, work=work, repeated_work=total - work)
        self._reads = outer
        return None

    def _cheapest_axis(self, x: Value, reduction: Reduction | None) -> int | None:
        axes = [k for k, n in enumerate(x.shape) if n > 1 and self._rolled_axis(x, k, reduction)]
        if not (axes and self.is_long(x.shape)):
            return super()._cheapest_axis(x, reduction)
        return min(axes, key=lambda axis: self._price(x, axis, reduction))

    def _rolled_axis(
        self, x: Value, axis: int | None, reduction: Reduction | None
    ) -> Rolled | None:
        axes = reduction.axes if reduction else range(len(x.shape))
        axes = [own for own in axes if own != axis and x.shape[own] > 1]
        if not (axes and self.is_long(x.shape)):
            return None
        width = 16 // max(4, item_bytes(x.dtype)) if self._entry_cost(x) <= _SHORT_BODY else 1
        return Rolled(max(axes, key=x.shape.__getitem__), width)

    def _read(self, x: Value, index: Indices) -> str:
        if isinstance(x.places[0], Global) and any(i.slot for i in index[: _last_axis(x.shape)]):
            self._reads.cost += self._reads.is_trial * _UNCOALESCED * values.trips(index)
        return super()._read(x, index)

    def _trial(self, x: Value) -> Reads:
        outer, self._reads = self._reads, Reads(is_trial=True)
        x.at((ZERO,) * len(x.shape))
        reads, self._reads = self._reads, outer
        return reads

    def _entry_cost(self, x: Value) -> int:
        return x.cost + sum(named.cost for named, _ in self._trial(x).names)

    def _chain(self, x: Value) -> int:
        """Return the length of the longest path from a stored value to this one."""
        self._chains = []
        self._trial(x)
        longest, self._chains = max(self._chains, default=0), None
        return longest + x.cost


def _last_axis(shape: Shape) -> int:
    return max((axis for axis, extent in enumerate(shape) if extent > 1), default=0)
