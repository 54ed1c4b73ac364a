"""What a program takes of a GPU: whether it fits one kernel, and an estimate of its time."""

from typing import NamedTuple

from ..device import Device
from ..tuning import fused as tuning

_REGISTERS, _SCHEDULERS = 255, 4  # of a thread, and of a multiprocessor
_REGISTERS_OF_A_SCHEDULER = 512  # in each lane
_MOST_RESIDENT_WARPS = 32


class Demands(NamedTuple):
    lanes: int  # for each problem
    words: int  # of the values that are live at once in a lane
    work: int  # roughly its instructions
    length: int  # See outlining.py.
    repeated_work: int  # the instructions that it runs beyond its work, in loops
    shared_bytes: int  # for each warp
    moved_bytes: int  # of each problem, to and from global memory
    is_double: bool  # Its routines or products compute in double precision.

    def excess(self, device: Device, is_last_resort: bool = False) -> str:
        """Name what it takes too much of, if anything."""
        words = tuning.MOST_WORDS if self.lanes < 16 else tuning.MOST_WORDS_OF_MANY_LANES
        if self.words > (tuning.MOST_WORDS_IF_WHOLE if is_last_resort else words):
            return "many registers"
        if self.work > (tuning.MOST_WORK_IF_WHOLE if is_last_resort else tuning.MOST_WORK):
            return "many instructions"
        # One warp keeps a consumer card's units for float64 busy, and a quarter of any other's.
        warps = 1 if self.is_double else tuning.LEAST_RESIDENT_WARPS
        return "much shared memory" * (self.shared_bytes * warps > device.shared_bytes)

    @property
    def may_roll(self) -> bool:
        return self.work > tuning.LEAST_WORK_TO_ROLL or self.words > tuning.HEAVY_WORDS

    def replaces(self, unrolled: "Demands", device: Device, can_split: bool) -> bool:
        """Say whether a program whose loops stay rolled is the better one."""
        if self.excess(device, is_last_resort=not can_split):
            return False
        if unrolled.excess(device, is_last_resort=not can_split):
            return True
        if unrolled.length > tuning.HEAVY_LENGTH or unrolled.words > tuning.HEAVY_WORDS:
            return self.length < unrolled.length
        return (
            self.work < tuning.ROLLED_SHARE * unrolled.work
            and self.shared_bytes <= tuning.ROLLED_BYTES * unrolled.shared_bytes
            and self.cycles(device) <= tuning.ROLLED_CYCLES * unrolled.cycles(device)
        )

    def cycles(self, device: Device) -> float:
        """Estimate a multiprocessor's time for 32 problems of a large batch.

        More lanes repeat and exchange more. Fewer leave room for fewer warps to hide the waits.
        """
        registers = self.words + tuning.SPARE_REGISTERS
        spills = max(0, registers - _REGISTERS) * tuning.WORK_PER_SPILLED_WORD
        penalty = max(1, self.work / tuning.LONG_PROGRAM) ** 2
        straight, looped = (self.work + spills) * penalty, self.repeated_work * penalty
        warps = min(
            _REGISTERS_OF_A_SCHEDULER // min(registers, _REGISTERS) * _SCHEDULERS,
            device.shared_bytes // self.shared_bytes,
            _MOST_RESIDENT_WARPS,
        )
        busy = max(
            self.lanes * (straight + looped) / _SCHEDULERS,
            32 * self.moved_bytes / tuning.BYTES_PER_CYCLE,
        )
        latency = straight * tuning.CYCLES_PER_INSTRUCTION + tuning.MEMORY_LATENCY
        latency += looped * tuning.CYCLES_PER_INSTRUCTION_IN_A_LOOP
        sharing = tuning.COST_OF_SHARING if self.lanes > 1 else 1
        return (busy + self.lanes * latency / warps) * sharing
