"""Takes a call of one of a library's functions to our routine, or to the library's."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from time import perf_counter
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from xla_linalg_backends.core import errstate, reentrancy
from xla_linalg_backends.core.errors import LinAlgError

from . import _wins
from ._gate import SEQUENCES, VALUES, Gate, Signs
from ._limits import HAVE_FREE_ORDER, HAVE_FREE_SIGNS
from ._refusals import SINGULAR, TRACING, NotCovered, NotThisTime, Singular
from ._replacing import Replacement, original_at
from ._serving import Ours
from ._signs import Vectors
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
        self,
        target: "Target",
        translation: Callable[..., Any],
        owner: Any,
        attribute: str,
        name: str = "",
        any_size: bool = False,
        returns_v: bool = False,
    ) -> None:
        self.target, self.translation = target, translation
        self.original, self.name = original_at(owner, attribute), name or attribute.strip("_")
        # An override finds a method on its class, and so is given the replacement itself.
        self._place = vars(owner) if isinstance(owner, ModuleType) else {}, attribute
        self._usual = target.classes | VALUES
        self.vectors = None
        if self.name in HAVE_FREE_SIGNS:
            self.vectors = Vectors(target.peer, self.name, returns_v)
        self._verdicts: dict[Hashable, str] = {}  # the reason for a refusal, or "" if we win
        # For calls that ran twice: the length of the next pause, and what is left of this one.
        self.pauses: dict[Hashable, tuple[int, int]] = {}
        self.gate = self._gate(not any_size, returns_v)

    def _gate(self, has_bounds: bool, returns_v: bool) -> Gate:
        target, original, is_compiling = self.target, self.original, self.target.is_compiling
        is_product = _wins.is_product(self.name)
        vectors = self.vectors

        def closer_look(*args: Any, **kwargs: Any) -> Any:
            if not is_compiling():
                return self._looked_at(args, kwargs)
            result = original(*args, **kwargs)
            return vectors.with_signs(target, result, False) if vectors else result

        def guarded(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(*args, **kwargs)
            with reentrancy.guard():
                return original(*args, **kwargs)

        declined = guarded if target.calls_another and not is_product else original
        variables = reentrancy.context_variable, errstate.state.context_variable
        usual, on_gpu = _wins.bounds(target.peer, self.name if has_bounds else "")
        most = vectors.most_entries.get("cpu", 0) if vectors else 0
        return Gate(
            declined=declined,
            closer_look=closer_look,
            shortcuts=target.shortcuts(original),
            switches=_wins.SWITCHES,
            variables=variables[:1] if is_product else variables,
            has_modes=None if target.has_modes is bool else target.has_modes,
            classes=target.classes - target.tracers,
            usual=tuple(usual),
            on_gpu=tuple(on_gpu),
            describe=target.describe,
            mode=target.mode,
            signs=Signs(
                False,
                most,
                self.name == "svd",
                returns_v,
                target.sign_tests,
                target.to_dlpack,
                self._signed,
            ),
        )

    def _looked_at(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        target = self.target
        if reentrancy.is_guarded():
            return self._in_the_open(args, kwargs)
        if target.has_modes() and self._are_usual(args, kwargs) and not target.must_see_calls():
            with target.without_modes():  # They would run for each attribute that we read.
                return self.gate.call(*args, **kwargs)
        if not (tallies := target.everywhere + target.here.tallies):
            return self._signed(self._in_the_open(args, kwargs))
        if _wins.REPORTING not in _wins.SWITCHES:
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
        target, vectors = self.target, self.vectors
        reason = TRACING if target.must_see_calls() else target.keeps_signs() if vectors else ""
        if not reason and self.name in HAVE_FREE_ORDER and target.may_be_repeated():
            reason = "a checkpoint needs one order of the values"
        if reason or (key := self._key(args, kwargs)) is None:
            self._declined(tallies, reason := reason or _UNUSUAL)
            return self._signed(self._in_the_open(args, kwargs)), reason
        verdict = self._verdicts.get(key)
        reason = verdict or (self._paused(key) if self.pauses else "")
        if not reason:
            ours = Ours(target.peer, verdict is not None)
            try:
                with reentrancy.guard():
                    result = self.translation(ours, *args, **kwargs)
                    result = result if kwargs.get("out") is not None else target.fresh(result)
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
                return vectors.with_signs(target, result, True) if vectors else result, ""
        self._declined(tallies, reason)
        return self._signed(self.gate.declined(*args, **kwargs)), reason

    def _in_the_open(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call the original from its own place: an override may test `func is torch.bmm`."""
        names, name = self._place
        replacement = names.get(name)
        # Other threads go unserved meanwhile, so it is done only where an override may run.
        if not issubclass(type(replacement), Replacement) or (
            self._are_usual(args, kwargs) and not self.target.has_modes()
        ):
            return self.original(*args, **kwargs)
        names[name] = self.original
        try:
            return self.original(*args, **kwargs)
        finally:
            if self.target.replacements.are_in_place:
                names[name] = replacement

    def _are_usual(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        return self._usual.issuperset(map(type, (*args, *kwargs.values()) if kwargs else args))

    def _signed(self, result: Any) -> Any:
        """Take the library's result. It gets our signs in any thread, such as autograd's own."""
        if self.vectors and self.target.replacements.are_in_place:
            return self.vectors.with_signs(self.target, result, False)
        return result

    def _key(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Hashable, ...] | None:
        """Return all that a verdict may depend on, or None if an argument is unusual."""
        try:
            described = self._described((*args, *kwargs.values()) if kwargs else args)
            is_special = errstate.was_chosen(), _wins.FORCED in _wins.SWITCHES
            return self.target.mode(), tuple(kwargs) or None, described, *is_special
        except (NotThisTime, RuntimeError):  # A nested tensor has no shape.
            return None

    def _described(self, values: Any, depth: int = 0) -> tuple[Any, ...]:
        classes, describe = self.target.classes, self.target.describe
        described = []
        for x in values:
            kind = type(x)
            if kind in classes:
                described.append(describe(x))
            elif kind in VALUES:
                described.append(x)
            elif kind in SEQUENCES and len(x) <= _LONGEST_LIST and depth < 2:
                described.append(self._described(x, depth + 1))
            elif issubclass(kind, _OPTIONS):
                described.append((kind, x))
            else:
                raise NotThisTime(_UNUSUAL)
        return tuple(described)

    def _remembered(self, key: tuple[Hashable, ...], reason: str) -> str:
        if len(self._verdicts) >= _MOST_REMEMBERED:
            self._verdicts.clear()
            self.gate.refusals.clear()
        self._verdicts[key] = reason
        if reason and not any(key[3:]):
            self.gate.refuse(key[:3], reason)
        return reason

    def _pause(self, key: Hashable) -> str:
        """A loop whose every batch has a singular matrix must not keep paying for both runs."""
        if _wins.FORCED not in _wins.SWITCHES:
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
        first, device = arrays[0], self.target.device_type(arrays[0])
        return f"{shapes} {str(first.dtype).rpartition('.')[2]} {device}"
