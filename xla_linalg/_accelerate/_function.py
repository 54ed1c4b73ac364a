"""Takes a call of one of a library's functions to our routine, or to the library's."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from time import perf_counter
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from xla_linalg_backends.core import errstate, reentrancy
from xla_linalg_backends.core.errors import LinAlgError

from . import _wins
from ._gate import VALUES
from ._refusals import SINGULAR, TRACING, NotCovered, NotThisTime, Singular
from ._replacing import Replacement, original_at
from ._serving import Ours, without_views
from ._tally import Kind, Tally

if TYPE_CHECKING:
    from ._target import Target

_UNUSUAL = "not a plain array"
_MOST_REMEMBERED = 4096
_LONGEST_PAUSE = 128  # calls
_LONGEST_LIST = 32  # A longer one holds data, which would take too long to look through.
_OPTIONS = (np.number, np.bool_, np.dtype, type, int, float, complex, str, type(...))


class Function:
    def __init__(
        self, target: "Target", translation: Callable[..., Any], owner: Any, name: str, signs: str
    ) -> None:
        self.target, self.translation, self.original = target, translation, original_at(owner, name)
        # An override finds a method on its class, and so is given the replacement itself.
        self._place = vars(owner) if isinstance(owner, ModuleType) else {}, name
        self.name, self.signs = name.strip("_"), signs
        self.needs_care = bool(signs) or target.calls_another  # Else the original is just called.
        self.least_bytes_on_gpu = 0  # for tensors, which need a larger batch there
        self.counts = [0, 0, 0]  # of the calls that its gate declined
        self._verdicts: dict[Hashable, str] = {}  # the reason for a refusal, or "" if we win
        # For calls that ran twice: the length of the next pause, and what is left of this one.
        self.pauses: dict[Hashable, tuple[int, int]] = {}

    def looked_at(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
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
            is_repeated = self.signs and target.repeats_later()
            if is_repeated or (target.is_recording() and target.must_see_calls()):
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
        verdict = self._verdicts.get(key)
        reason = verdict or (self._paused(key) if self.pauses else "")
        if not reason:
            ours = Ours(target.peer, is_known_to_win=verdict is not None)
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
                if verdict is None and ours.has_won:
                    self._remembered(key, "")
                if self.pauses:
                    self.pauses.pop(key, None)
                self._served(tallies, ours.name)
                return result, ""
        self._declined(tallies, reason)
        if self.needs_care:
            return self.by_library(args, kwargs), reason
        return self.original(*args, **kwargs), reason

    def _in_the_open(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call the original from its own place: an override may test `func is torch.bmm`."""
        (names, name), usual = self._place, self.target.classes | VALUES
        replacement = names.get(name)
        is_usual = usual.issuperset(map(type, (*args, *kwargs.values())))
        # Other threads go unserved meanwhile, so it is done only where an override may run.
        if type(replacement) is not Replacement or (is_usual and not self.target.has_modes()):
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
            elif kind in VALUES:
                described.append(x)
            elif (kind is tuple or kind is list) and len(x) <= _LONGEST_LIST and depth < 2:
                described.append(self._described(x, depth + 1))
            elif issubclass(kind, _OPTIONS):
                described.append((kind, x))
            else:
                raise NotThisTime(_UNUSUAL)
        return tuple(described)

    def _remembered(self, key: Hashable, reason: str) -> str:
        if len(self._verdicts) >= _MOST_REMEMBERED:
            self._verdicts.clear()
        self._verdicts[key] = reason
        return reason

    def _pause(self, key: Hashable) -> str:
        """A loop whose every batch has a singular matrix must not keep paying for both runs."""
        if not _wins.SWITCHES.is_forced:
            if len(self.pauses) >= _MOST_REMEMBERED:
                self.pauses.clear()
            length = self.pauses.get(key, (0, 0))[0]
            self.pauses[key] = min(max(8, 4 * length), _LONGEST_PAUSE), length
        return SINGULAR

    def _paused(self, key: Hashable) -> str:
        length, left = self.pauses.get(key, (0, 0))
        if not left:
            return ""
        self.pauses[key] = length, left - 1
        return "earlier batches like it had singular matrices"

    def by_library(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        target = self.target
        if target.calls_another:
            with reentrancy.guard():
                result = self.original(*args, **kwargs)
        else:
            result = self.original(*args, **kwargs)
        is_covered = self.signs and target.scope.tallies and not target.repeats_later()
        if is_covered and isinstance(result, tuple):
            return target.with_signs(self.signs, result)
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
