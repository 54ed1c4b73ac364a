"""Runs another library's call on our routine, or says why not."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from xla_linalg_backends import registry
from xla_linalg_backends.core import errstate
from xla_linalg_backends.core.arrays import without_repeats
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.dtypes import ITEM_BYTES
from xla_linalg_backends.core.errors import LinAlgError
from xla_linalg_backends.core.operation import DECLARED
from xla_linalg_backends.core.ops.lu.factors import LARGEST_FUSED, LU_FACTOR
from xla_linalg_backends.core.types import Array

from . import _wins
from ._factored import FROM_FACTORS
from ._signs import HAVE_FREE_SIGNS, with_fixed_signs
from ._singular import TESTS_OF_RESULT, has_lost_pivot, needs_pivots

_CAN_FAIL = {operation.name for operation in DECLARED.values() if operation.can_fail}
TRACING = "traced, transformed or not dense"
_SINGULAR = "a matrix is singular or failed"

_devices: dict[tuple[Backend, str], str] = {}


class NotCovered(Exception):
    """The call is one for the library, as is any with the same shapes, dtypes and options."""

    def __init__(self, reason: str = "an option that we lack") -> None:
        self.reason = reason


class NotThisTime(NotCovered):
    """The same, for a reason that depends on values or on the library's state."""


def require(covered: object, reason: str = "an option that we lack") -> None:
    if not covered:
        raise NotCovered(reason)


class Ours:
    """Calls a function of `xla_linalg.linalg` on behalf of a library's call."""

    def __init__(self, peer: str) -> None:
        self._peer = peer
        self.name = ""  # of the first function, by which the call is counted

    def __call__(self, function: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
        if not self.name:
            self.check(function, *operands, **options)
        return self.at_any_size(function, *operands, **options)

    def check(self, function: Callable[..., Any], /, *operands: Any, **options: Any) -> None:
        """Raise NotCovered unless we would be the faster."""
        name = function.__name__
        backend, arrays = _arrays(name, operands)
        # What a failed matrix does within an `errstate` must not depend on the batch.
        if _wins.SWITCHES.is_forced or (name in _CAN_FAIL and errstate.was_chosen()):
            return
        if reason := _wins.why_not(self._peer, backend, name, operands, arrays, options):
            raise NotCovered(reason)
        if isinstance(kernels := backend.kernels(_device(backend, arrays[0])), str):
            raise NotCovered(kernels)

    def at_any_size(self, function: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
        name = function.__name__
        backend, arrays = _arrays(name, operands)
        if not all(map(backend.is_plain, arrays)):
            raise NotThisTime(TRACING)
        self.name = self.name or name
        result = _checked(backend, function, operands, options)
        return with_fixed_signs(name, result) if name in HAVE_FREE_SIGNS else result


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
    return _like(result, out) if is_tuple else out


def without_views(result: Any) -> Any:
    """Copy a tensor that is a view, since torch restricts what may be done to one in place."""
    if isinstance(result, tuple):
        return _like(result, [without_views(y) for y in result])
    backend = registry.find(type(result))
    if backend is None or backend.name != "torch":
        return result
    from xla_linalg_backends.torch._compat import is_view

    return result.clone() if is_view(result) else result


def _like(result: tuple[Any, ...], parts: Sequence[Any]) -> Any:
    return getattr(result, "_make", type(result))(parts)


def _checked(
    backend: Backend,
    function: Callable[..., Any],
    operands: Sequence[Any],
    options: Mapping[str, Any],
) -> Any:
    name, a = function.__name__, operands[0]
    if name not in _CAN_FAIL or errstate.was_chosen():
        return function(*operands, **options)
    require(a.ndim >= 2, "not a matrix")
    device = _device(backend, a)
    if backend.is_capturing(device):  # We could not wait to see whether a matrix fails.
        raise NotThisTime("a graph is being captured")
    try:
        if needs_pivots(name, operands, options):
            return _after_pivots(backend, device, function, operands, options)
        if name not in TESTS_OF_RESULT:
            with errstate.raising_forward():
                return function(*operands, **options)
        result = function(*operands, **options)
    except LinAlgError:
        raise NotThisTime(_SINGULAR) from None
    with backend.scope(device):
        if not TESTS_OF_RESULT[name](backend, backend.detach(a), result, options):
            raise NotThisTime(_SINGULAR)
    return result


def _after_pivots(
    backend: Backend,
    device: str,
    function: Callable[..., Any],
    operands: Sequence[Any],
    options: Mapping[str, Any],
) -> Any:
    """Wait for the pivots first, so that the call itself runs while the host goes on."""
    a = without_repeats(backend, backend.detach(operands[0]), core_rank=2)
    rows, columns = a.shape[-2:]
    if rows != columns:
        raise NotCovered("not square")
    reuse = FROM_FACTORS.get(function.__name__) if rows > LARGEST_FUSED else None
    with backend.scope(device):
        factors = backend.run(LU_FACTOR, a)[0] if reuse else ()
        if has_lost_pivot(backend, a, *factors[:1]):
            raise NotThisTime(_SINGULAR)
    if reuse is None:
        return function(*operands, **options)
    (lu, pivots), shape, repeated = factors, operands[0].shape, backend.xp.broadcast_to
    return reuse((repeated(lu, shape), repeated(pivots, shape[:-1])), *operands, **options)


def _arrays(name: str, operands: Sequence[Any]) -> tuple[Backend, list[Array]]:
    """Decline mixed dtypes and empty arrays, which each library treats in its own way."""
    given = operands[0] if name == "multi_dot" else operands
    arrays = [x for x in given if not isinstance(x, int | str)]
    backend = registry.find(type(arrays[0])) if arrays else None
    if backend is None:
        raise NotCovered("not a plain array")
    dtype = arrays[0].dtype
    require(_is_covered(backend, dtype), "a dtype that we have no kernels for")
    for position, x in enumerate(arrays):
        wanted = backend.dtype("int32") if name == "lu_solve" and position == 1 else dtype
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
