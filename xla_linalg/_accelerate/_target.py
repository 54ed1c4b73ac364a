"""A library's functions in terms of ours, and the handles that cover them."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, TypeVar

from xla_linalg_backends.core import reentrancy
from xla_linalg_backends.registry import torch_is_compiling

from . import _wins
from ._function import Function
from ._gate import REASONS, gate, gufunc_gate, operator_gate, product_gate
from ._replacing import Replacements
from ._sharing import Shared
from ._signs import sides_of, vectors_of, with_fixed_signs
from ._tally import Tally

_Translation = TypeVar("_Translation", bound=Callable[..., Any])


class _ThisThread(threading.local):
    tallies: Sequence[Tally] = ()


class Target:
    """The functions that we serve in one library.

    `peer` names its table in `_limits.py`, and `classes` are its plain arrays.
    """

    # Whether its functions call those of another target, which must then leave them alone.
    calls_another = False
    # All that a lasting refusal may depend on.
    describe: Any = staticmethod(attrgetter("shape", "dtype"))
    # Quick tests: that a compiler is reading our code, that calls pass through a user's code, and
    # that `must_see_calls` may be true.
    is_compiling: Any = staticmethod(torch_is_compiling)  # It reads code for NumPy too.
    has_modes: Any = staticmethod(bool)
    is_recording: Any = staticmethod(bool)

    def __init__(self, peer: str, *classes: type, one_thread: bool = False) -> None:
        self.peer, self.classes = peer, frozenset(classes)
        self.functions: list[Function] = []
        self.scope: Any = _ThisThread() if one_thread else SimpleNamespace(tallies=())
        self._tallies: list[Tally] = []  # of all threads
        self._lock = threading.Lock()
        self._replacements = Replacements()
        self._in_place = Shared(lambda: self._replacements.in_place(not self.calls_another))

    def serves(
        self,
        owner: Any,
        *names: str,
        arrays_from: int = 0,
        product: bool = False,
        gufunc: bool = False,
        any_size: bool = False,
        signs: str = "",
        name: str = "",
    ) -> Callable[[_Translation], _Translation]:
        """Declare `translation(ours, *args, **kwargs)` for these attributes of a module or class.

        Unless it is served at `any_size`, a call is declined at once if its arrays are small, or
        if they come first and none has batch axes. `signs` names the decomposition whose
        vectors it returns, which get the same signs whoever computes them. `name` is for reports,
        where users know the function by another.
        """

        def declare(translation: _Translation) -> _Translation:
            for attribute in names:
                if hasattr(owner, attribute):
                    function = Function(self, translation, owner, attribute, signs)
                    function.name = name or function.name
                    self.functions.append(function)
                    if self.peer == "torch" and not any_size:
                        ours = "matmul" if product else function.name
                        function.least_bytes_on_gpu = _wins.least_bytes("cupy", ours)
                    if product:
                        kind = operator_gate if attribute == "__matmul__" else product_gate
                        call = kind(function, _wins.least_bytes(self.peer, "matmul"))
                    elif gufunc:
                        call = gufunc_gate(function, _wins.least_bytes(self.peer, function.name))
                    else:
                        least = 0 if any_size else _wins.least_bytes(self.peer, function.name)
                        call = gate(function, least, not (any_size or arrays_from))
                    self.replaced(self._replacements.add(owner, attribute, call))
            return translation

        return declare

    def replaced(self, replacement: Any) -> None:
        """Tell the library of a replacement, where it knows functions by their identity."""

    def mode(self) -> Hashable:
        """Return the library's state that a lasting refusal may depend on."""
        return None

    def must_see_calls(self) -> bool:
        """Say whether the library is tracing calls, or passing them to a user's code."""
        return False

    def repeats_later(self) -> bool:
        """Say whether the library repeats this call where we may not see it.

        Its vectors must then keep the library's signs, or a gradient would be that of other ones.
        """
        return False

    def with_signs(self, name: str, result: tuple[Any, ...]) -> Any:
        """Give the library's vectors our signs, if we would serve them in another batch."""
        return with_fixed_signs(name, result) if self.needs_signs(name, result) else result

    def needs_signs(self, name: str, result: tuple[Any, ...]) -> bool:
        arrays = vectors_of(result)
        if type(arrays[0]) not in self.classes:
            return False
        entries = math.prod(sides_of(name, arrays))
        return entries <= _wins.largest_order(self.peer, name.split()[0], arrays[0]) ** 2

    def is_in_place(self) -> bool:
        return self._replacements.are_in_place

    def report_counts(self) -> None:
        """Tell the handles of the calls that the gates have declined since the last time."""
        with self._lock:
            for function in self.functions:
                for place, count in enumerate(function.counts if any(function.counts) else ()):
                    function.counts[place] -= count
                    for tally in self._tallies if count else ():
                        tally.declined[function.name, REASONS[place]] += count

    @contextmanager
    def serving(self, tally: Tally) -> Iterator[None]:
        with self._lock:
            if not isinstance(self.scope.tallies, list):
                self.scope.tallies = []
        # The handle may be restored in another thread, whose own list is not this one.
        lists = self.scope.tallies, self._tallies
        for function in self.functions:
            function.pauses.clear()
        with self._in_place(), reentrancy.needing_guards():
            self.report_counts()
            tally.sources.append(self.report_counts)
            for tallies in lists:
                tallies.append(tally)
            try:
                yield
            finally:
                self.report_counts()
                for tallies in lists:
                    tallies.remove(tally)
