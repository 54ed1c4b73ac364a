"""Runs another library's call on our routine, or else on its own."""

import math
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

from ..linalg._dispatch import ForLibraryRoutine
from ._factored import FROM_FACTORS
from ._sharing import Counters
from ._signs import HAVE_FREE_SIGNS, with_fixed_signs
from ._singular import TESTS_OF_RESULT, has_lost_pivot, needs_pivots

# Calls `function(*args, **kwargs)` of `xla_linalg.linalg` on behalf of a library's call.
Ours = Callable[..., Any]

_CAN_FAIL = {operation.name for operation in DECLARED.values() if operation.can_fail}
_RETURN_VIEWS = {operation.name for operation in DECLARED.values() if operation.returns_view}
# One matrix this large would reach the library's routine anyway, after checks that cost about 6%.
_LARGE_ENTRIES = 2**20

_devices: dict[tuple[Backend, str], str] = {}


class NotCovered(Exception):
    """The call is one for the library."""


def served(
    target: str,
    translation: Callable[..., Any],
    original: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    counters: Counters,
) -> Any:
    """Return `translation(ours, *args, **kwargs)`, or where that will not do the original's result.

    Arguments that we refuse go to the original too, which takes them or raises its own error.
    """
    called = []

    def ours(function: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
        called.append(function.__name__)
        if function.__name__ in HAVE_FREE_SIGNS:
            return _with_one_sign(target, function, operands, options)
        return _checked(function, operands, options)

    try:
        result = translation(ours, *args, **kwargs)
    except LinAlgError:
        counters.count(called[0])
        raise
    except (NotCovered, TypeError, ValueError):
        pass
    else:
        counters.count(called[0])
        return result if called[0] in _RETURN_VIEWS else _without_views(result)
    return original(*args, **kwargs)


def _without_views(result: Any) -> Any:
    """Copy a tensor that is a view, since torch restricts what may be done to one in place."""
    if isinstance(result, tuple):
        return getattr(result, "_make", type(result))([_without_views(y) for y in result])
    backend = registry.find(type(result))
    if backend is None or backend.name != "torch":
        return result
    from xla_linalg_backends.torch._compat import is_view

    return result.clone() if is_view(result) else result


def _with_one_sign(
    target: str, function: Callable[..., Any], operands: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    name = function.__name__
    backend, a = _backend(name, operands), operands[0]
    may_wait = backend.can_read(a) or not errstate.was_chosen()
    # scikit-learn's seeded estimators sample along these vectors, so they need the library's signs.
    # That costs nothing: it passes no batches, and only those would be faster with us.
    if target == "sklearn" and may_wait:
        if backend.is_watched(operands) or math.prod(a.shape[-2:]) >= _LARGE_ENTRIES:
            raise NotCovered
        return _checked(function, operands, options, by_library=True)
    # SciPy takes square roots of a lone matrix's values, which magnifies rounding errors near zero.
    by_library = target == "scipy" and a.ndim == 2 and may_wait
    result = _checked(function, operands, options, by_library=by_library)
    device = _device(backend, a)

    def fix_signs(arrays: Sequence[Any], with_codes: bool) -> tuple[Any, None]:
        with backend.scope(device):
            return with_fixed_signs(backend, name, result), None

    return backend.safe_in_graphs(fix_signs, device)((), False)[0]


def _checked(
    function: Callable[..., Any],
    operands: Sequence[Any],
    options: Mapping[str, Any],
    by_library: bool = False,
) -> Any:
    name = function.__name__
    backend, a = _backend(name, operands), operands[0]
    if name not in _CAN_FAIL:
        return function(*operands, **options)
    if by_library:
        operands = ForLibraryRoutine(a, backend), *operands[1:]
    if errstate.was_chosen():
        return function(*operands, **options)
    shape, device = a.shape, _device(backend, a)
    is_large = len(shape) == 2 and shape[0] * shape[1] >= _LARGE_ENTRIES
    if len(shape) < 2 or (is_large and name not in HAVE_FREE_SIGNS):
        raise NotCovered
    if backend.is_capturing(device):  # We could not wait to see whether a matrix fails.
        raise NotCovered
    try:
        if needs_pivots(name, operands, options):
            return _after_pivots(backend, device, function, operands, options)
        if name not in TESTS_OF_RESULT:
            with errstate.raising_forward():
                return function(*operands, **options)
        result = function(*operands, **options)
    except LinAlgError:
        raise NotCovered from None
    with backend.scope(device):
        if not TESTS_OF_RESULT[name](backend, backend.detach(a), result, options):
            raise NotCovered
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
        raise NotCovered
    reuse = FROM_FACTORS.get(function.__name__) if rows > LARGEST_FUSED else None
    with backend.scope(device):
        factors = backend.run(LU_FACTOR, a)[0] if reuse else ()
        if has_lost_pivot(backend, a, *factors[:1]):
            raise NotCovered
    if reuse is None:
        return function(*operands, **options)
    (lu, pivots), shape, repeated = factors, operands[0].shape, backend.xp.broadcast_to
    return reuse((repeated(lu, shape), repeated(pivots, shape[:-1])), *operands, **options)


def _backend(name: str, operands: Sequence[Any]) -> Backend:
    """Decline mixed dtypes and empty arrays, which each library treats in its own way."""
    backend = registry.find(type(operands[0])) if operands else None
    if backend is None:
        raise NotCovered
    dtype = operands[0].dtype
    if not _is_covered(backend, dtype):
        raise NotCovered
    for position, x in enumerate(operands):
        if isinstance(x, int):
            continue
        wanted = backend.dtype("int32") if name == "lu_solve" and position == 1 else dtype
        if not backend.is_plain(x) or x.dtype != wanted or 0 in x.shape:
            raise NotCovered
    return backend


@cache
def _is_covered(backend: Backend, dtype: object) -> bool:
    return backend.dtype_name(dtype) in ITEM_BYTES


def _device(backend: Backend, x: Array) -> str:
    """Describing an array takes as long as a launch, so do it once for each device."""
    key = backend, str(x.device)
    if key not in _devices:
        _devices[key] = backend.describe(x).device
    return _devices[key]
