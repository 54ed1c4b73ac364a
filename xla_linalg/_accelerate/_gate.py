"""The first look at a call, which is all that a small one pays for.

A small product takes 5 us in torch and 1 us in NumPy, and a look from Python adds nearly 1 us. So
it is in the CPU extension, as cpu/native/accelerate/gate.cpp. Without that, each call gets the
closer look, which has the same outcome.
"""

import ctypes
from collections.abc import Hashable, Iterator
from typing import Any

from xla_linalg_backends.cpu import extension

from ._wins import LARGE, LONE, SMALL, Bounds

VALUES = frozenset((str, int, float, bool, type(None)))
SEQUENCES = frozenset((tuple, list))
_REASONS = LONE, SMALL, LARGE  # in the order of gate.cpp's `Reason`


class _Bounds(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_ssize_t) for name in Bounds._fields)


class Signs(ctypes.Structure):
    """How the gate gives our signs to the vectors of a call that it declines."""

    _fields_ = (
        ("are_wanted", ctypes.c_ssize_t),
        ("most_entries", ctypes.c_ssize_t),  # of a matrix on the CPU that gets them
        ("is_svd", ctypes.c_ssize_t),
        ("returns_v", ctypes.c_ssize_t),
        ("tests", ctypes.py_object),  # Each must return false for it to turn them itself.
        ("to_dlpack", ctypes.py_object),
        ("in_python", ctypes.py_object),  # It takes any result that the gate cannot turn.
    )


class Gate(ctypes.Structure):
    _fields_ = (
        ("declined", ctypes.py_object),  # It gets those out of bounds, or among the refusals.
        ("closer_look", ctypes.py_object),  # It gets all the others.
        ("shortcuts", ctypes.py_object),  # If any, for two matrices and for two equal stacks
        ("switches", ctypes.py_object),  # It must be empty,
        ("variables", ctypes.py_object),  # these context variables must be None,
        ("has_modes", ctypes.py_object),  # and this, unless it is None, must return false.
        ("classes", ctypes.py_object),  # Each argument must be one of these arrays,
        ("values", ctypes.py_object),  # or one of these values.
        ("sequences", ctypes.py_object),
        ("usual", _Bounds),
        ("on_gpu", _Bounds),  # Where the two disagree, the first array's `is_cuda` chooses.
        ("counts", ctypes.c_void_p * len(_REASONS)),  # the addresses of their counters
        ("describe", ctypes.py_object),  # These two make up a call's key, as in `Function._key`.
        ("mode", ctypes.py_object),
        ("refusals", ctypes.py_object),  # by key, the address of its reason's counter
        ("signs", Signs),
    )

    def __init__(self, **fields: Any) -> None:
        super().__init__(values=VALUES, sequences=SEQUENCES, refusals={}, **fields)
        self._counters: dict[str, ctypes.c_ssize_t] = {}
        self.counts = tuple(map(self._address, _REASONS))
        self.call = extension.builtin("gate", ctypes.addressof(self)) or self.closer_look

    def refuse(self, key: Hashable, reason: str) -> None:
        """Decline such calls from now on."""
        self.refusals[key] = self._address(reason)

    def _address(self, reason: str) -> int:
        return ctypes.addressof(self._counters.setdefault(reason, ctypes.c_ssize_t()))

    def take_counts(self) -> Iterator[tuple[str, int]]:
        """Yield the number of calls that were declined for each reason since the last time."""
        for reason, counter in self._counters.copy().items():
            if count := counter.value:
                counter.value -= count
                yield reason, count
