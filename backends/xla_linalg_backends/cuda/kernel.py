"""The kernel that routing picks."""

from typing import NamedTuple

MOST_WARPS = 16  # `block::most_warps`


class Kernel(NamedTuple):
    """A C++ class of `launch/entries`, the constants that it is compiled with, and its tasks."""

    name: str
    constants: dict[str, int]
    reason: str
    matrices_per_task: int = 1
    sides_per_task: int = 0  # 0 if a task takes them all
    untiled: tuple[int, ...] = ()  # the operands that it reads by their strides in any case
    warps: int = 0  # of a task that is a whole block
    room_bytes: int = 0  # of shared memory, for such a task
    scratch_bytes: int = 0  # of global memory. It stands in for the room if there is none.


def fits_in(lanes: int) -> str:
    return f"each matrix fits our kernel, in {'one thread' if lanes == 1 else f'{lanes} lanes'}"


def power_of_two_from(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def rounded_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
