"""A library's functions in terms of ours, and the way that each call takes."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from time import perf_counter
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from xla_linalg_backends.core import errstate, reentrancy
from xla_linalg_backends.core.errors import LinAlgError

from . import _wins
from ._refusals import SINGULAR, TRACING, NotCovered, NotThisTime, Singular
from ._replacing import Replacement, Replacements, original_at
from ._serving import Ours, without_views
from ._sharing import Shared
from ._signs import with_fixed_signs
from ._tally import Kind, Tally

_Translation = TypeVar("_Translation", bound=Callable[..., Any])

_UNUSUAL = "not a plain array"
_MOST_REMEMBERED = 4096
_LONGEST_PAUSE = 128  # calls
_LONGEST_LIST = 32  # A longer one holds data, which would take too long to look through.
_VALUES = frozenset((str, int, float, bool, type(None)))
_OPTIONS = (np.number, np.bool_, np.dtype, type, int, float, complex, str, type(...))


class _ThisThread(threading.local):
    tallies: Sequence[Tally] = ()


class Target:
    """The functions that we serve in one library.

    `peer` names its row in `_wins.py`, and `classes` are its plain arrays.
    """

    # Whether a lone matrix that stays with the library gets our signs, as a batch does.
    signs_lone_matrices = False
    # Whether its functions call those of another target, which must then leave them alone.
    calls_another = False
    entries: Any = staticmethod(attrgetter("size"))
    # All that a lasting refusal may depend on.
    describe: Any = staticmethod(attrgetter("shape", "dtype"))
    # Quick tests: that a compiler is reading our code, and that `must_see_calls` may be true.
    is_compiling: Any = staticmethod(bool)
    is_recording: Any = staticmethod(bool)

    def __init__(self, peer: str, *classes: type, one_thread: bool = False) -> None:
        self.peer, self.classes = peer, frozenset(classes)
        self.functions: list[_Function] = []
        self.scope: Any = _ThisThread() if one_thread else SimpleNamespace(tallies=())
        self._replacements = Replacements()
        self._in_place = Shared(lambda: self._replacements.in_place(not self.calls_another))

    def serves(
        self,
        owner: Any,
        *names: str,
        arrays_from: int = 0,
        product: bool = False,
        any_size: bool = False,
        signs: str = "",
        name: str = "",
    ) -> Callable[[_Translation], _Translation]:
        """Declare `translation(ours, *args, **kwargs)` for these attributes of a module or class.

        A call is declined at once if its first argument is a small array or a lone matrix, unless
        it is served at `any_size`, or its arrays start later. `signs` names the decomposition
        whose vectors it returns, which get the same signs whoever computes them. `name` is for
        reports, where users know the function by another.
        """
        least = 0 if any_size or arrays_from else _wins.least_entries(self.peer, product)

        def declare(translation: _Translation) -> _Translation:
            for attribute in names:
                if hasattr(owner, attribute):
                    function = _Function(self, translation, owner, attribute, signs)
                    function.name = name or function.name
                    self.functions.append(function)
                    self.replaced(self._replacements.add(owner, attribute, function.entry(least)))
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

    def is_in_place(self) -> bool:
        return self._replacements.are_in_place

    def scope_of_this_thread(self) -> list[Tally]:
        """Return the handles that cover this thread, as a list that any thread may change."""
        if not isinstance(self.scope.tallies, list):
            self.scope.tallies = []
        tallies: list[Tally] = self.scope.tallies
        return tallies

    @contextmanager
    def serving(self, tally: Tally) -> Iterator[None]:
        tallies = self.scope_of_this_thread()
        for function in self.functions:
            function.pauses.clear()
        with self._in_place(), reentrancy.needing_guards():
            tallies.append(tally)
            try:
                yield
            finally:
                tallies.remove(tally)


class _Function:
    """One of a library's functions."""

    def __init__(
        self, target: Target, translation: Callable[..., Any], owner: Any, name: str, signs: str
    ) -> None:
        self.target, self.translation, self.original = target, translation, original_at(owner, name)
        self._place: tuple[Any, str] = vars(owner), name
        self.name, self.signs = name.strip("_"), signs
        self._refusals: dict[Hashable, str] = {}
        # For calls that ran twice: the length of the next pause, and what is left of this one.
        self.pauses: dict[Hashable, tuple[int, int]] = {}

    def entry(self, least: int) -> Callable[..., Any]:
        """Return what callers call. It is all that a small call pays for, so it is flat."""
        target, original, switches = self.target, self.original, _wins.SWITCHES
        scope, classes, entries = target.scope, target.classes, target.entries
        is_compiling, is_recording = target.is_compiling, target.is_recording
        maybe_guarded, maybe_chosen = reentrancy.maybe_guarded, errstate.state.maybe_set
        lone, small = ((self.name, reason) for reason in (_wins.LONE, _wins.SMALL))
        usual, needs_care = classes | _VALUES, self.signs or target.calls_another

        def call(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(*args, **kwargs)
            for x in (*args, *kwargs.values()) if kwargs else args:
                if type(x) not in usual:
                    return self._looked_at(args, kwargs)
            if not (least and args and type(x := args[0]) in classes) or is_recording():
                return self._looked_at(args, kwargs)
            if maybe_guarded() and reentrancy.is_guarded():
                return original(*args, **kwargs)
            refusal = lone if x.ndim < 3 else small if entries(x) < least else None
            if not (refusal and switches.is_quick and scope.tallies) or maybe_chosen():
                return self._looked_at(args, kwargs)
            for tally in scope.tallies:
                tally.declined[refusal] += 1
            if needs_care:
                return self._by_library(args, kwargs)
            return original(*args, **kwargs) if kwargs else original(*args)

        return call

    def _looked_at(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tallies = self.target.scope.tallies
        if not tallies or reentrancy.is_guarded():
            return self._in_the_open(args, kwargs)
        if not _wins.SWITCHES.reports:
            return self._run(tallies, args, kwargs)[0]
        start = perf_counter()
        result, reason = self._run(tallies, args, kwargs)
        seconds = perf_counter() - start
        arrays = "" if reason in (_UNUSUAL, TRACING) else self._listed([*args, *kwargs.values()])
        for tally in tallies:
            tally.add_time(Kind(self.name, arrays, reason), seconds)
        return result

    def _run(
        self, tallies: Sequence[Tally], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Any, str]:
        """Return the result, and the reason if it is the library's."""
        target = self.target
        try:
            if target.is_recording() and target.must_see_calls():
                raise NotThisTime(TRACING)
            key: Hashable = (
                self._described(args),
                (*kwargs, self._described(kwargs.values())) if kwargs else None,
                errstate.was_chosen(),
                _wins.SWITCHES.is_forced,
                target.mode(),
            )
        except NotThisTime as refusal:
            self._declined(tallies, refusal.reason)
            return self._in_the_open(args, kwargs), refusal.reason
        reason = self._refusals.get(key) or self._paused(key)
        if reason is None:
            ours = Ours(target.peer)
            try:
                with reentrancy.guard():
                    result = self.translation(ours, *args, **kwargs)
                    result = result if kwargs.get("out") is not None else without_views(result)
            except LinAlgError:
                self._served(tallies, ours.name)
                raise
            except Singular:
                reason = self._pause(key)
            except NotThisTime as refusal:
                reason = refusal.reason
            except NotCovered as refusal:
                reason = self._remembered(key, refusal.reason)
            except (TypeError, ValueError, AttributeError):
                # The library takes these arguments, or raises its own error.
                reason = self._remembered(key, "arguments that we do not take")
            else:
                self.pauses.pop(key, None)
                self._served(tallies, ours.name)
                return result, ""
        self._declined(tallies, reason)
        if self.signs or target.calls_another:
            return self._by_library(args, kwargs), reason
        return self.original(*args, **kwargs), reason

    def _in_the_open(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call the original from its own place: an override may test `func is torch.bmm`."""
        names, name = self._place
        replacement = names.get(name)
        if type(replacement) is not Replacement:
            return self.original(*args, **kwargs)
        names[name] = self.original
        try:
            return self.original(*args, **kwargs)
        finally:
            if self.target.is_in_place():
                names[name] = replacement

    def _described(self, values: Any, depth: int = 0) -> tuple[Any, ...]:
        classes, describe = self.target.classes, self.target.describe
        described = []
        for x in values:
            kind = type(x)
            if kind in classes:
                try:
                    described.append(describe(x))
                except RuntimeError:  # A nested tensor has no shape.
                    raise NotThisTime(_UNUSUAL) from None
            elif kind in _VALUES:
                described.append(x)
            elif (kind is tuple or kind is list) and len(x) <= _LONGEST_LIST and depth < 2:
                described.append(self._described(x, depth + 1))
            elif issubclass(kind, _OPTIONS):
                described.append((kind, x))
            else:
                raise NotThisTime(_UNUSUAL)
        return tuple(described)

    def _remembered(self, key: Hashable, reason: str) -> str:
        if len(self._refusals) >= _MOST_REMEMBERED:
            self._refusals.clear()
        self._refusals[key] = reason
        return reason

    def _pause(self, key: Hashable) -> str:
        """A loop whose every batch has a singular matrix must not keep paying for both runs."""
        if not _wins.SWITCHES.is_forced:
            if len(self.pauses) >= _MOST_REMEMBERED:
                self.pauses.clear()
            length = self.pauses.get(key, (0, 0))[0]
            self.pauses[key] = min(max(8, 4 * length), _LONGEST_PAUSE), length
        return SINGULAR

    def _paused(self, key: Hashable) -> str | None:
        length, left = self.pauses.get(key, (0, 0))
        if not left:
            return None
        self.pauses[key] = length, left - 1
        return "earlier batches like it had singular matrices"

    def _by_library(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with reentrancy.guard():
            result = self.original(*args, **kwargs)
            x = args[0] if args else next(iter(kwargs.values()))
            if (
                self.signs
                and type(x) in self.target.classes
                and (x.ndim > 2 or self.target.signs_lone_matrices)
            ):
                return with_fixed_signs(self.signs, result)
        return result

    def _served(self, tallies: Sequence[Tally], name: str) -> None:
        for tally in tallies:
            tally.count(name)

    def _declined(self, tallies: Sequence[Tally], reason: str) -> None:
        for tally in tallies:
            tally.declined[self.name, reason] += 1

    def _listed(self, values: Sequence[Any]) -> str:
        """Describe the arrays for a report, as in "100x3x3, 100x3 float32"."""
        arrays = [y for x in values for y in (x if type(x) in (list, tuple) else [x])]
        arrays = [x for x in arrays if type(x) in self.target.classes]
        if not arrays:
            return ""
        shapes = ", ".join("x".join(map(str, x.shape)) or "scalar" for x in arrays)
        first, device = arrays[0], _wins.device_type(arrays[0])
        return f"{shapes} {str(first.dtype).rpartition('.')[2]} {device}"
