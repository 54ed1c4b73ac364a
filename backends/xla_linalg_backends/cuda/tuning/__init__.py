"""The numbers that the specs choose by, with their measurements. There is a module for each family.

They were measured on an H100 or an H200. Other cards differ in two ways. The specs fit each launch
to a card's shared memory and multiprocessors. And a table may have `slow` entries, for a card
whose float64 runs at 1/16 of float32's rate or less. Those follow from the rates, and have not
been measured.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from ...core.plan.call import Call
from ..device import Device

Value = TypeVar("Value")


class ByDtype(NamedTuple, Generic[Value]):
    float32: Value
    float64: Value
    complex64: Value
    complex128: Value
    slow: tuple[Value, Value] | None = None  # for float64 and complex128 on such a card

    def at(self, call: Call, device: Device) -> Value:
        row = self._asdict()
        if self.slow and device.has_slow_float64:
            row["float64"], row["complex128"] = self.slow
        value: Value = row[call.dtype]
        return value


def lanes_for(size: int, limits: Sequence[int]) -> int:
    """`limits` holds the largest size for 1, 2, 4, ... lanes. Anything larger gets a whole warp."""
    return next((1 << step for step, limit in enumerate(limits) if size <= limit), 32)
