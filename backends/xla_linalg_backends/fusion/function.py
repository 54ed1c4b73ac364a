"""Keeps the traces of one fused function, and finds the one for a call."""

import linecache
import threading
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from .. import registry
from ..core.backend import Backend
from .arrays import TraceError, leaves
from .copies import tuple_like
from .guard import Fetch, Guard
from .reach import Reach, is_library
from .recording import Recording, Spelling
from .trace import is_tracing, traced

_MOST_SIGNATURES = 256
_MOST_TRACES = 8  # for the same shapes

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class _Entry(NamedTuple):
    fetch: Fetch
    trace: Callable[[Sequence[Any]], Any]
    declines: Callable[[Sequence[Any]], bool] | None  # says that the library must see each step


class Fusion:
    def __init__(self, function: Callable[..., Any], spelling: Spelling) -> None:
        self.function, self._spelling = function, spelling
        self.name = getattr(function, "__name__", type(function).__name__)
        self.obstacle = ""  # why it runs unfused, if it always does
        self._latest = _Entry(lambda args, kwargs: None, tuple, None)
        self._entries: dict[Hashable, list[_Entry]] = {}
        self._changed_state = False
        self._storing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fusion, (self.function, self._spelling)

    def __call__(self, args: Arguments, kwargs: Keywords) -> Any:
        fetch, trace, declines = self._latest
        values = fetch(args, kwargs)
        if values is None or is_tracing.get() or (declines and declines(values)):
            trace, values = self.find(args, kwargs)
        return trace(values)

    def find(self, args: Arguments, kwargs: Keywords) -> tuple[Callable[..., Any], Sequence[Any]]:
        """Return what to call, and with what. It is a `Trace`, unless the plain function runs."""
        plain = (lambda values: self.function(*args, **kwargs)), ()
        if self.obstacle or is_tracing.get():
            return plain
        key = tuple([getattr(x, "shape", None) for x in leaves((args, kwargs))])
        for entry in self._entries.get(key, ()):
            if (values := entry.fetch(args, kwargs)) is not None:
                self._latest = entry
                return plain if entry.declines and entry.declines(values) else (entry.trace, values)
        arrays = [x for x in leaves((args, kwargs)) if _is_array(x)]
        if any(hasattr(type(x), "__dask_graph__") for x in arrays):
            from ..dask.fused import over_blocks

            return over_blocks(self.find, partial(_mapped, tree=(args, kwargs)), arrays) or plain
        with self._located():
            if any(registry.find(type(x)) is None for x in arrays):
                self._check_once(key, arrays, args, kwargs)
            elif not _needs_plain_function(arrays):
                return self._trace(key, args, kwargs) or plain
        return plain

    def _trace(self, key: Hashable, args: Arguments, kwargs: Keywords) -> Any:
        def reach() -> Reach:
            reaches.append(Reach(self.function, args, kwargs))
            return reaches[-1]

        reaches: list[Reach] = []
        trace, values, fetch, obstacle, changed_state = traced(reach, self._spelling)
        if changed_state and self._changed_state:  # The first time, it may have filled a cache.
            obstacle = "each call changes an object that the function did not make"
        self._changed_state = changed_state
        if not reaches[-1].target or _needs_plain_function([x.value for x in reaches[-1].arrays]):
            return (trace, values) if fetch is None or not reaches[-1].target else None
        if obstacle:
            self.obstacle, self._latest = obstacle, _Entry(lambda args, kwargs: None, tuple, None)
            message = f"fuse: {self.name} runs unfused, because {obstacle.rstrip('.')}."
            warnings.warn(message, RuntimeWarning, stacklevel=5)
        elif fetch:
            self._latest = _Entry(fetch, trace, _declining(reaches[-1].target, values))
            self._store(key, self._latest)
        return trace, values

    def _store(self, key: Hashable, *entries: _Entry) -> None:
        with self._storing:
            self._entries[key] = [*entries, *self._entries.pop(key, ())][:_MOST_TRACES]
            if len(self._entries) > _MOST_SIGNATURES:
                del self._entries[next(iter(self._entries))]

    def _check_once(
        self, key: Hashable, arrays: Sequence[Any], args: Arguments, kwargs: Keywords
    ) -> None:
        """Another library runs the plain function. Tracing only finds what a GPU would refuse."""
        library = registry.common_library("fuse", [x for x in arrays if not registry.find(type(x))])
        if key in self._entries or not isinstance(library, Backend):
            return
        on = Recording(library, "lazy", arrays[0], Guard(), self._spelling)
        replaced = partial(_mapped, lambda x: on.argument(x, "") if _is_array(x) else x)
        try:
            with is_tracing.set_to(True):
                self.function(*replaced(args), **replaced(kwargs))
        except TraceError:
            raise
        except Exception:  # The library's own functions may refuse stand-ins.
            pass
        self._store(key)

    @contextmanager
    def _located(self) -> Iterator[None]:
        """Put the user's line in the message of what cannot be traced."""
        try:
            yield
        except Exception as error:
            is_ours = isinstance(error, TraceError)
            if not is_ours and "Traced" not in str(error):
                raise
            cause = str(error)
            if not is_ours:
                cause = (
                    f"it passes an array to code that cannot be traced ({error}). Use the functions "
                    "of xla_linalg.namespace(x), or call that code outside the fused function."
                )
            message = f"fuse: cannot trace {self.name}: {cause}{self._line(error)}"
            raise TraceError(message).with_traceback(error.__traceback__) from None

    def _line(self, error: Exception) -> str:
        places = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not is_library(str(frame.f_globals.get("__name__")).partition(".")[0])
        ]
        if not places:
            with suppress(AttributeError):
                code = self.function.__code__
                places = [(code.co_filename, code.co_firstlineno)]
        return "".join(
            f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'
            for file, line in places[-1:]
        )


def _is_array(x: object) -> bool:
    names = "__array_namespace__", "__dask_graph__"
    return bool(registry.find(type(x))) or any(hasattr(type(x), name) for name in names)


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, tuple | list):
        return tuple_like(tree, [_mapped(function, x) for x in tree])
    if type(tree) is dict:
        return {key: _mapped(function, x) for key, x in tree.items()}
    return function(tree)


def _needs_plain_function(arrays: Sequence[Any]) -> bool:
    """A subclass, such as NumPy's matrix, may give the operators other meanings."""
    found = [(x, backend) for x in arrays if (backend := registry.find(type(x)))]
    if tensors := [x for x, backend in found if backend.name == "torch"]:
        from ..torch.fused import needs_plain_function

        return needs_plain_function(tensors)
    return any(x.ndim and not backend.is_plain(x) for x, backend in found)


def _declining(backend: Backend, values: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | None:
    if backend.name != "torch":
        return None
    from ..torch.fused import needs_plain_function

    places = [place for place, x in enumerate(values) if hasattr(x, "shape")]
    if len(places) == len(values):
        return needs_plain_function
    return lambda values: needs_plain_function([values[place] for place in places])
