"""The first look at a call, which is all that a small one pays for.

A small product takes 5 us in torch and 1 us in NumPy, and a look from Python adds nearly 1 us. So
it is in the CPU extension, as cpu/native/accelerate/gate.cpp. Without that, each call gets the
closer look, which has the same outcome.
"""

import ctypes
from collections.abc import Iterator
from typing import Any

from xla_linalg_backends.cpu import extension

from ._wins import LARGE, LONE, SMALL, Bounds

VALUES = frozenset((str, int, float, bool, type(None)))
_REASONS = LONE, SMALL, LARGE  # in the order of gate.cpp's `Reason`


class _Bounds(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_ssize_t) for name in Bounds._fields)


class Signs(ctypes.Structure):
    """How the gate gives our signs to the vectors of a call that it declines."""

    _fields_ = (
        ("most_entries", ctypes.c_ssize_t),  # of a matrix that needs them, or 0 if none does
        ("is_svd", ctypes.c_ssize_t),
        ("tests", ctypes.py_object),  # If one returns true, the call gets the closer look.
        ("to_dlpack", ctypes.py_object),
    )


class Gate(ctypes.Structure):
    _fields_ = (
        ("declined", ctypes.py_object),  # It gets the calls that are out of bounds.
        ("closer_look", ctypes.py_object),  # It gets all the others.
        ("shortcuts", ctypes.py_object),  # If any, for two matrices and for two equal stacks
        ("tests", ctypes.py_object),  # Each must return false.
        ("classes", ctypes.py_object),  # Each argument must be one of these arrays,
        ("values", ctypes.py_object),  # or one of these values.
        ("usual", _Bounds),
        ("on_gpu", _Bounds),  # Where the two disagree, the first array's `is_cuda` chooses.
        ("counts", ctypes.c_ssize_t * len(_REASONS)),
        ("signs", Signs),
    )

    def __init__(self, **fields: Any) -> None:
        super().__init__(values=VALUES, **fields)
        self.call = extension.builtin("gate", ctypes.addressof(self)) or self.closer_look

    def take_counts(self) -> Iterator[tuple[str, int]]:
        """Yield the number of calls that were declined for each reason since the last time."""
        counts = self.counts
        for place, count in enumerate(counts[:]):
            if count:
                counts[place] -= count
                yield _REASONS[place], count
