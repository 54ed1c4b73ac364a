"""Writes a heavy program with loops that stay rolled, since compile time follows unrolled length.

Registers need constant indices, so matrices lie in memory. To spare that, an elementwise result is
not stored at all: each loop that needs an entry computes it again, once. Only a product leaves its
result in registers.
"""

import math
from collections.abc import Callable, Sequence

from ...core.types import Shape
from ..tuning import fused as tuning
from . import values
from .nests import ROLLED, Rolled, is_unrolled, nest, nested
from .places import Registers, Shared
from .storage import Reads, tile_entry
from .values import TYPES, ZERO, Indices, Value, item_bytes, long_axes
from .writer import SYNC, Reduction, Writer

# In the instructions for one entry.
_SHORT_BODY = 40  # A trip takes several such entries, whose loads then merge.
_CHEAP = 12  # So many may be unrolled, to reach registers.


class RollingWriter(Writer):
    longest_chain = 200  # of instructions for one entry. The result of a longer one is stored.

    def __init__(self, lanes: int) -> None:
        super().__init__(lanes)
        self._chains: list[int] | None = None  # It is a list while `_chain` collects them.

    def is_long(self, shape: Shape) -> bool:
        return len(long_axes(shape)) > 1 and math.prod(shape) >= tuning.LONG_VALUE * self.lanes

    def reusable(self, x: Value) -> Value:
        if not (x.cost and self.is_long(x.shape)):
            return super().reusable(x)
        # Each of the products in a sum would otherwise need a tile.
        if joined := self._from_products(x, least=2):
            return joined
        if (chain := self._chain(x)) > self.longest_chain:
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
        return self.computed(x) if x.cost and self.is_long(x.shape) else self.reusable(x)

    def lasting(self, x: Value) -> Value:
        if not (product := self._from_products(x)):
            return self.reusable(x)
        self.copied(product, tile := self.in_tile(x.shape, x.dtype))
        return tile

    def computed(self, x: Value, reduction: Reduction | None = None) -> Value:
        if reduction or not self.is_long(x.shape):
            return super().computed(x, reduction)
        if result := self._from_products(x):
            return result
        self.copied(x, tile := self.in_tile(x.shape, x.dtype))
        return tile

    def fragment(self, x: Value, axis: int | None) -> Value:
        is_costly = self.is_long(x.shape) and self._entry_cost(x) > _CHEAP
        return super().fragment(self.computed(x) if is_costly else x, axis)

    def copied(self, x: Value, target: Value, prefix: Indices = ()) -> None:
        outer, self._reads = self._reads, Reads()
        if not self.is_long(x.shape) or (x.places and isinstance(x.places[0], Registers)):
            super().copied(x, target, prefix)
        elif product := self._from_products(x):
            super().copied(product, target, prefix)
        else:
            (tile, *_), axis = target.places, self._cheapest_axis(x, None) or 0
            assert isinstance(tile, Shared)
            self._copy_in_chunks(
                x, axis, lambda index: tile_entry(tile, target.shape, prefix + index), [tile]
            )
        self._reads = outer

    def _copy_in_chunks(
        self,
        x: Value,
        axis: int,
        target: Callable[[Indices], str],
        results: Sequence[Shared],
        loop: str = ROLLED,
    ) -> None:
        rolled, name = self._rolled_axis(x, axis, None), self.name("v")
        index, loops = nest(self.lanes, x.shape, axis, rolled and rolled._replace(name=loop))
        (chunks, *inner), entry = sorted(loops, key=is_unrolled), target(index)
        # By way of registers, or the compiler would keep the loads and stores in their order.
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
        self.write(lines, *results, work=work, repeated_work=total - work)

    def _from_products(self, x: Value, least: int = 1) -> Value | None:
        """Compute it in registers, if it follows cheaply from so many matrices that lie there."""
        if not self.is_long(x.shape) or self._entry_cost(x) > _CHEAP:
            return None
        for axis in long_axes(x.shape):
            read = self._trial(x, nest(self.lanes, x.shape, axis)[0])
            sizes = [y.words for y in read.places if isinstance(y, Registers) and y.rank > 1]
            if sum(words >= tuning.LONG_VALUE for words in sizes) >= least:
                declaration, result = self._declared(x.shape, x.dtype, axis)
                self._assign(declaration, result, x, axis)
                return result
        return None

    # Choosing the loops

    def _cheapest_axis(self, x: Value, reduction: Reduction | None) -> int | None:
        axes = [axis for axis in long_axes(x.shape) if self._rolled_axis(x, axis, reduction)]
        if not axes:
            return super()._cheapest_axis(x, reduction)
        return min(axes, key=lambda axis: self._price(x, axis, reduction))

    def _rolled_axis(
        self, x: Value, axis: int | None, reduction: Reduction | None
    ) -> Rolled | None:
        axes = [own for own in long_axes(x.shape) if own != axis]
        axes = [own for own in axes if not reduction or own in reduction.axes]
        if not (axes and self.is_long(x.shape)):
            return None
        width = 16 // max(4, item_bytes(x.dtype)) if self._entry_cost(x) <= _SHORT_BODY else 1
        return Rolled(max(axes, key=x.shape.__getitem__), width)

    def _trial(self, x: Value, index: Indices = ()) -> Reads:
        outer, self._reads = self._reads, Reads(is_trial=True)
        x.at(index or (ZERO,) * len(x.shape))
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
