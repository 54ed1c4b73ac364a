"""Writes elementwise steps, sums and gathers on matrices above 32x32, in global memory.

A block takes a problem. Its warps share out the rolled loops, and each repeats the other work.
"""

from ..tuning import fused as tuning
from . import values
from .nests import SHARED_OUT, Rolled, nest, nested
from .places import Global, Registers, Shared
from .rolling import RollingWriter
from .storage import Reads, register_entry
from .values import TYPES, Indices, Value, item_bytes, long_axes
from .writer import Reduction

_UNCOALESCED = 8  # the cost of a load for which each lane needs another sector


class BlockWriter(RollingWriter):
    longest_chain = 400  # Each warp would need a tile of its own.

    def __init__(self, lanes: int) -> None:
        super().__init__(lanes)
        self.block_warps = tuning.WARPS_PER_LARGE_PROBLEM

    def copied(self, x: Value, target: Value, prefix: Indices = ()) -> None:
        if not isinstance(place := target.places[0], Global):
            return super().copied(x, target, prefix)

        def entry(index: Indices) -> str:
            return f"{place.name}({values.flattened(index, x.shape).text})"

        outer, self._reads = self._reads, Reads()
        self._copy_in_chunks(x, long_axes(x.shape)[-1], entry, [], SHARED_OUT)
        self._reads = outer
        return None

    def _rolled_axis(
        self, x: Value, axis: int | None, reduction: Reduction | None
    ) -> Rolled | None:
        rolled = super()._rolled_axis(x, axis, reduction)
        return rolled and rolled._replace(name=SHARED_OUT)

    def _reduce(
        self, declaration: str, result: Value, x: Value, axis: int | None, reduction: Reduction
    ) -> None:
        super()._reduce(declaration, result, x, axis, reduction)
        if not self._rolled_axis(x, axis, reduction):
            return
        (place,), kind = result.places, f"Posted<{TYPES[x.dtype]}>"
        assert isinstance(place, Registers)
        posted = Shared(self.name("posted"), kind, 32 * item_bytes(x.dtype))
        index, loops = nest(self.lanes, result.shape, place.axis)
        total = register_entry(place, index)
        join = f"[](auto x, auto y) {{ return {reduction.across}(x, y); }}"
        line = nested(loops, f"{total} = across_warps({total}, {posted.name}, shared, {join});")
        self.use(place)
        self.write([line], place, posted, work=20 * place.words)

    def _read(self, x: Value, index: Indices) -> str:
        is_global = isinstance(x.places[0], Global) and self._reads.is_trial
        if is_global and any(index[axis].slot for axis in long_axes(x.shape)[:-1]):
            self._reads.cost += _UNCOALESCED * values.trips(index)
        return super()._read(x, index)
