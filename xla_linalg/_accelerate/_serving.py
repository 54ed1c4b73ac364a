"""Runs another library's call on our routine, or else on its own."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from xla_linalg_backends import registry
from xla_linalg_backends.core import errstate, own_work
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.dtypes import ITEM_BYTES
from xla_linalg_backends.core.errors import LinAlgError

from ..linalg._dispatch import ForLibraryRoutine
from ._singular import is_singular

# Calls `function(*args, **kwargs)` of `xla_linalg.linalg` on behalf of a library's call.
Ours = Callable[..., Any]

_NEVER_FAIL = {
    *("cross", "diagonal", "matmul", "matrix_transpose", "outer", "tensordot", "trace"),
    *("vecdot", "vector_norm"),
}
# Seeded estimators draw along these vectors, so their signs show. For a lone matrix on the CPU,
# a kernel gains too little to be worth changing them.
_FREE_SIGNS = ("eigh", "svd")
# Such a lone matrix would reach the library's routine anyway, after passes that cost about 6%.
_LARGE_ENTRIES = 2**20


class NotCovered(Exception):
    """The call is one for the library."""


class Counters:
    """The `calls` of each handle that covers a target."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_id: dict[int, Counter[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_id)

    @contextmanager
    def including(self, calls: Counter[str]) -> Iterator[None]:
        with self._lock:
            self._by_id[id(calls)] = calls
        try:
            yield
        finally:
            with self._lock:
                del self._by_id[id(calls)]

    def count(self, name: str) -> None:
        with self._lock:
            for calls in self._by_id.values():
                calls[name] += 1


def served(
    translation: Callable[..., Any],
    original: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    counters: Counters,
) -> Any:
    """Return `translation(ours, *args, **kwargs)`, or where that will not do the original's result.

    Arguments that we refuse go to the original too, which takes them or raises its own error.
    """
    if registry.torch_is_compiling() or not counters or own_work.is_under_way():
        return original(*args, **kwargs)
    called = []

    def ours(function: Callable[..., Any], /, *operands: Any, **options: Any) -> Any:
        called.append(function.__name__)
        return _checked(function, operands, options)

    with own_work.under_way():
        try:
            result = translation(ours, *args, **kwargs)
        except LinAlgError:
            counters.count(called[0])
            raise
        except (NotCovered, TypeError, ValueError):
            pass
        else:
            counters.count(called[0])
            return result
        return original(*args, **kwargs)


def _checked(
    function: Callable[..., Any], operands: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    name = function.__name__
    backend = _backend(name, operands)
    first, *others = operands
    if name in _FREE_SIGNS and first.ndim == 2 and backend.can_read(first):
        first = ForLibraryRoutine(first, backend)
    if name in _NEVER_FAIL or errstate.was_chosen():
        return function(first, *others, **options)
    layout = backend.describe(operands[0])
    device = layout.device
    if len(layout.shape) == 2 and math.prod(layout.shape) >= _LARGE_ENTRIES:
        raise NotCovered
    if backend.is_capturing(device):  # We could not wait to see whether a matrix fails.
        raise NotCovered
    try:
        with errstate.raising_forward():
            result = function(first, *others, **options)
    except LinAlgError:
        raise NotCovered from None
    with backend.scope(device):
        if is_singular(backend, name, operands, result):
            raise NotCovered
    return result


def _backend(name: str, operands: Sequence[Any]) -> Backend:
    """Cover only arrays on which all agree: libraries differ on promotion, and on empty axes."""
    arrays = [x for x in operands if not isinstance(x, int)]
    backend = registry.find(type(arrays[0])) if arrays else None
    if backend is None or not all(backend.is_plain(x) and 0 not in x.shape for x in arrays):
        raise NotCovered
    if name == "lu_solve" and backend.dtype_name(arrays.pop(1).dtype) != "int32":
        raise NotCovered
    dtype = arrays[0].dtype
    if backend.dtype_name(dtype) not in ITEM_BYTES or any(x.dtype != dtype for x in arrays):
        raise NotCovered
    return backend
