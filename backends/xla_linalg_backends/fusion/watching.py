"""Watches the calls that a function makes while it is traced."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from .arrays import Traced, recording_of, type_tests, unknown
from .libraries import is_ours
from .reach import Reach


def _require_traceable(frame: FrameType) -> None:
    """Refuse the library code that would take a stand-in, and do something else with it."""
    name = frame.f_code.co_qualname
    if name == "Function.apply" and recording_of(frame.f_locals.get("args", ())):
        raise unknown("a torch.autograd.Function")  # Its derivative would be lost.
    if name == "singledispatch.<locals>.dispatch" and frame.f_locals.get("cls") is Traced:
        raise unknown("a function that dispatches on an array's class")


@contextlib.contextmanager
def watching(reaches: Sequence[tuple[Reach, dict[int, Any]]]) -> Iterator[None]:
    """Show each reach the code that this thread runs, with the globals that its table gives."""

    def profile(frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            _require_traceable(frame)
        elif function is isinstance and not is_ours(frame):
            (type_tests.frames.append if event == "c_call" else type_tests.frames.remove)(frame)
        for reach, originals in reaches:
            if event == "call":
                reach.start(frame.f_code, originals.get(id(frame.f_globals), frame.f_globals))
            elif event == "c_call":
                reach.call_builtin(function, frame)

    previous: Any = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        type_tests.frames.clear()
        sys.setprofile(previous if callable(previous) else None)
        if hasattr(previous, "enable"):  # cProfile's, which is not a Python function
            previous.enable()
