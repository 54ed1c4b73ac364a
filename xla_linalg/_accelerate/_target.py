"""A library's functions in terms of ours, and the handles that cover them."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from xla_linalg_backends.core import reentrancy
from xla_linalg_backends.core.types import Array
from xla_linalg_backends.registry import torch_is_compiling

from . import _signs, _wins
from ._function import Function
from ._replacing import Replacements
from ._sharing import Shared
from ._tally import Tally

_Translation = TypeVar("_Translation", bound=Callable[..., Any])


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.tallies: list[Tally] = []


class Target:
    """The functions that we serve in one library.

    `peer` names its table in `_limits.py`, and `classes` are its plain arrays.
    """

    # Whether its functions call those of another target, which must then leave them alone.
    calls_another = False
    # All that a lasting refusal may depend on, of an array and of the library's state.
    describe: Any = staticmethod(attrgetter("shape", "dtype"))
    mode: Callable[[], Hashable] = staticmethod(bool)
    # Whether a compiler is reading our code. torch's reads code for NumPy too.
    is_compiling: Any = staticmethod(torch_is_compiling)
    # Whether calls pass through Python code on their way, and a context in which they do not.
    has_modes: Any = staticmethod(bool)
    without_modes: Any = nullcontext
    # Those of the classes whose shape may not show the batch, so that the gate cannot judge it.
    tracers: frozenset[type] = frozenset()
    device_type: Any = staticmethod(_wins.device_type)
    # Unless one of these is true, the gate turns the library's vectors through their capsules.
    sign_tests: tuple[Callable[[], bool], ...] = (_signs.caller_samples,)
    to_dlpack: Any = staticmethod(np.ndarray.__dlpack__)

    def __init__(self, peer: str, *classes: type, one_thread: bool = False) -> None:
        self.peer, self.classes = peer, frozenset(classes)
        self.functions: list[Function] = []
        self._one_thread = one_thread
        self.everywhere: list[Tally] = []  # The handles that cover all threads,
        self.here = _ThisThread()  # and those that cover this one.
        self.replacements = Replacements()
        self.in_place = Shared(self._in_place)
        self._tallies: list[Tally] = []  # of all threads
        self._lock = threading.Lock()

    def serves(
        self, owner: Any, *attributes: str, is_private: bool = False, **options: Any
    ) -> Callable[[_Translation], _Translation]:
        """Declare `translation(ours, *args, **kwargs)` for these attributes of a module or class.

        The option `name` is for reports and limits, where users know the function by another.
        Unless it may be served at `any_size`, a call that is short of its limits is declined at
        once. An SVD that `returns_v` has that in place of its adjoint. Nothing inspects a name
        that `is_private`, so it needs no disguise.
        """

        def declare(translation: _Translation) -> _Translation:
            for attribute in attributes:
                if hasattr(owner, attribute):
                    function = Function(self, translation, owner, attribute, **options)
                    self.functions.append(function)
                    calls = function.gate.call, function.gate.closer_look
                    self.replaced(self.replacements.add(owner, attribute, *calls, is_private))
            return translation

        return declare

    # What a library may override

    def replaced(self, replacement: Any) -> None:
        """Tell the library of a replacement, where it knows functions by their identity."""

    def while_in_place(self) -> AbstractContextManager[object]:
        """Return whatever else must be in force while its functions are replaced."""
        return nullcontext()

    def shortcuts(self, original: Any) -> tuple[Any, ...]:
        """Return where the original would pass two matrices and two stacks, if that is quicker."""
        return ()

    def must_see_calls(self) -> bool:
        """Say whether the library is tracing calls, or passing them to a user's code."""
        return False

    def may_be_repeated(self) -> bool:
        """Say whether a backward pass may make this call again, or is doing so."""
        return False

    def fresh(self, result: Any) -> Any:
        """Return our result without views, if the library treats those differently."""
        return result

    def keeps_signs(self) -> str:
        """Return the reason, if this decomposition must be the library's and keep its signs."""
        return _signs.KEEPS_SIGNS if _signs.caller_samples() else ""

    def can_turn(self, vectors: Array) -> bool:
        return type(vectors) in self.classes and not self.is_compiling()

    def turned(self, arrays: Sequence[Array], are_ours: bool) -> Sequence[Array]:
        """Give the vectors our signs. Return the same sequence if that is done in place."""
        if _signs.turn_capsules and type(arrays[0]) is np.ndarray:
            _signs.turn_capsules(*map(self.to_dlpack, arrays))
        else:
            _signs.turn_in_place(arrays)
        return arrays

    # Handles

    @contextmanager
    def _in_place(self) -> Iterator[None]:
        replacing = self.replacements.in_place(not self.calls_another)
        with self.while_in_place(), reentrancy.needing_guards(), replacing:
            self._switch_signs(True)
            try:
                yield
            finally:
                self._switch_signs(False)  # A program may keep a replacement.

    def _switch_signs(self, is_on: bool) -> None:
        for function in self.functions:
            function.gate.signs.are_wanted = is_on and bool(function.vectors)

    def _report_counts(self) -> None:
        with self._lock:
            for function in self.functions:
                for reason, count in function.gate.take_counts():
                    for tally in self._tallies:
                        tally.declined[function.name, reason] += count

    @contextmanager
    def serving(self, tally: Tally) -> Iterator[None]:
        is_local = self._one_thread and not tally.covers_all_threads
        # The handle may be restored in another thread, whose own list is not this one.
        lists = self.here.tallies if is_local else self.everywhere, self._tallies
        for function in self.functions:
            function.pauses.clear()
        with self.in_place():
            self._report_counts()
            tally.sources.append(self._report_counts)
            for tallies in lists:
                tallies.append(tally)
            try:
                yield
            finally:
                self._report_counts()
                for tallies in lists:
                    tallies.remove(tally)
