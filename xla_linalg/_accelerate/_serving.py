"""Runs another library's call on our routine, or says why not."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from xla_linalg_backends import registry
from xla_linalg_backends.core import errstate
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.dtypes import ITEM_BYTES
from xla_linalg_backends.core.operation import DECLARED
from xla_linalg_backends.core.types import Array

from . import _wins
from ._refusals import TRACING, NotCovered, NotThisTime, require
from ._singular import checked

__all__ = ["NotCovered", "NotThisTime", "Ours", "into", "like", "require", "require_a_failure"]

_CAN_FAIL = {operation.name for operation in DECLARED.values() if operation.can_fail}
_WITH_PIVOTS = ("lu_solve", "ldl_solve")
_ARRAYS_AMONG_OPERANDS = {"einsum": slice(1, None), "matrix_power": slice(1)}

_devices: dict[tuple[Backend, str], str] = {}


class Ours:
    """Calls a function of `xla_linalg.linalg` on behalf of a library's call."""

    def __init__(self, peer: str, is_known_to_win: bool) -> None:
        self._peer, self.is_known_to_win = peer, is_known_to_win
        self.name = ""  # of the first function, by which the call is counted
        self.has_won: bool | None = None  # whether every `check` passed, if there was any

    def __call__(self, function: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
        if not (self.name or self.is_known_to_win):
            self.check(function, *operands, **options)
        return self._run(function, operands, options)

    def at_any_size(self, function: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
        return self._run(function, operands, options)

    def well_conditioned(self, function: Callable[..., Any], /, *operands: Any) -> Any:
        """Run `inv`, `solve` or `cholesky`, unless SciPy would warn of the matrix's condition."""
        if not self.name:
            self.check(function, *operands)
        return self._run(function, operands, {}, by_condition=True)

    def check(self, function: Callable[..., Any], /, *operands: Any, **options: Any) -> None:
        """Raise NotCovered unless we would be the faster."""
        if self.is_known_to_win:
            return
        name, before, self.has_won = function.__name__, self.has_won, False
        backend, arrays = _covered(name, operands)
        is_forced = _wins.FORCED in _wins.SWITCHES
        # What a failed matrix does within an `errstate` must not depend on the batch.
        if not (is_forced or (name in _CAN_FAIL and errstate.was_chosen())):
            if reason := _wins.why_not(self._peer, backend, name, operands, arrays, options):
                raise NotCovered(reason)
            if isinstance(kernels := backend.kernels(_device(backend, arrays[0])), str):
                raise NotCovered(kernels)
        elif not is_forced and _wins.keeps_their_signs(
            self._peer, name, _wins.device_type(arrays[0]), arrays[0]
        ):
            if not all(map(backend.is_plain, arrays)):
                raise NotThisTime(TRACING)
            require_a_failure(arrays)
            return  # The verdict depends on the values, so it is not remembered.
        self.has_won = before is not False

    def _run(
        self,
        function: Callable[..., Any],
        operands: Sequence[Any],
        options: Mapping[str, Any],
        by_condition: bool = False,
    ) -> Any:
        name = function.__name__
        backend, arrays = (_arrays if self.is_known_to_win else _covered)(name, operands)
        if not all(map(backend.is_plain, arrays)):
            raise NotThisTime(TRACING)
        self.name, a = self.name or name, arrays[0]
        if name not in _CAN_FAIL or errstate.was_chosen():
            return function(*operands, **options)
        require(a.ndim >= 2, "not a matrix")
        # We could not wait to see whether a matrix fails.
        if not backend.can_read(a) and backend.is_capturing(_device(backend, a)):
            raise NotThisTime("a graph is being captured")
        return checked(
            backend, function, operands, options, self._peer == backend.name, by_condition
        )


def require_a_failure(arrays: Sequence[Array]) -> None:
    """An `errstate` must not change the signs of a batch that the library can take."""
    if all((abs(x) < math.inf).all() for x in arrays):
        raise NotThisTime(_wins.LARGE)


def into(out: Any, result: Any) -> Any:
    """Return the result, in `out` if there is one. The library may cast or resize: we do not."""
    if out is None:
        return result
    is_tuple = isinstance(result, tuple)
    pairs = [*zip(out, result, strict=True)] if is_tuple else [(out, result)]
    for place, y in pairs:
        fits = (type(place), place.shape, place.dtype) == (type(y), y.shape, y.dtype)
        require(fits and place.device == y.device, "out has another shape or dtype")
    for place, y in pairs:
        place[...] = y
    return like(result, out) if is_tuple else out


def like(result: Sequence[Any], parts: Sequence[Any]) -> Any:
    """Return the parts in the same kind of sequence."""
    kind: Any = type(result)
    takes_a_list = isinstance(result, list) or kind is tuple or hasattr(result, "n_fields")
    return kind(parts) if takes_a_list else kind(*parts)


def _arrays(name: str, operands: Sequence[Any]) -> tuple[Backend, list[Array]]:
    arrays = [*operands[_ARRAYS_AMONG_OPERANDS.get(name, slice(None))]]
    backend = registry.find(type(arrays[0])) if arrays else None
    if backend is None:
        raise NotCovered("not a plain array")
    return backend, arrays


def _covered(name: str, operands: Sequence[Any]) -> tuple[Backend, list[Array]]:
    """Decline mixed dtypes and empty arrays, which each library treats in its own way."""
    backend, arrays = _arrays(name, operands)
    dtype = arrays[0].dtype
    require(_is_covered(backend, dtype), "a dtype that we have no kernels for")
    for position, x in enumerate(arrays):
        wanted = backend.dtype("int32") if name in _WITH_PIVOTS and position == 1 else dtype
        require(registry.find(type(x)) is backend, "not a plain array")
        require(x.dtype == wanted, "mixed dtypes")
        require(0 not in x.shape, "an empty array")
    return backend, arrays


@cache
def _is_covered(backend: Backend, dtype: object) -> bool:
    return backend.dtype_name(dtype) in ITEM_BYTES


def _device(backend: Backend, x: Array) -> str:
    """Describing an array takes as long as a launch, so do it once for each device."""
    key = backend, str(x.device)
    if key not in _devices:
        _devices[key] = backend.describe(x).device
    return _devices[key]
