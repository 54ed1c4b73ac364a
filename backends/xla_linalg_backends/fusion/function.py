"""Keeps the traces of one fused function, and finds the one for a call."""

import linecache
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from .. import registry
from ..core.backend import Backend
from ..core.errors import LinAlgError
from .arrays import TraceError, collecting_errors, leaves, trace_errors
from .copies import tuple_like
from .declined import as_written
from .guard import Guard
from .libraries import is_users
from .recording import Recording, Spelling
from .trace import Call, Trace, Tracing, traced

if TYPE_CHECKING:
    from ..jax.fused.function import JaxFusion

_MOST_SIGNATURES = 256
_MOST_TRACES = 8  # for the same shapes
_MOST_REPEATS = 50

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
_Quick = Callable[[Arguments, Keywords], Any]  # It makes the call, or returns _MISSED.
_MISSED = object()


class _Entry:
    """A trace that is kept, and the quick way to it for the layout of its latest arrays."""

    def __init__(self, tracing: Tracing) -> None:
        assert isinstance(tracing.call, Trace)
        assert tracing.fetch
        self.trace, self.fetch, self._fetch_any = tracing.call, tracing.fetch, tracing.fetch_any
        self._places = [i for i, x in enumerate(self.trace.graph.inputs) if x.kind == "input"]
        self.quick: _Quick = _miss

    def arrays(self, values: Sequence[Any]) -> Sequence[Any]:
        return [values[place] for place in self._places]

    def bind(self, function: Callable[..., Any], values: Sequence[Any]) -> None:
        fetch: Any = self._fetch_any
        trace, arrays_of = self.trace, self.arrays if len(self._places) < len(values) else None
        matches, call = trace.backend.matcher(self.arrays(values)), trace.bind(values)
        plain = as_written(trace, function, values)
        declines = _torch_declines() if trace.backend.name == "torch" else None
        records, tracing = trace.records, trace_errors.get

        def quick(args: Arguments, kwargs: Keywords) -> Any:
            values = fetch(args, kwargs)
            if values is None or tracing() is not None:
                return _MISSED
            arrays = arrays_of(values) if arrays_of else values
            if (declines and declines(arrays if records else ())) or not matches(arrays):
                return _MISSED
            return plain(args, kwargs, values) if plain else call(values)

        self.quick = quick


def _miss(args: Arguments, kwargs: Keywords) -> Any:
    return _MISSED


class Fusion:
    def __init__(self, function: Callable[..., Any], spelling: Spelling) -> None:
        self.function, self._spelling = function, spelling
        self.name = getattr(function, "__name__", type(function).__name__)
        self.obstacle = ""  # why it runs unfused, if it always does
        self._quick: _Quick = _miss
        self._entries: dict[Hashable, list[_Entry]] = {}
        self._changed_state = False
        self._repeats = 0  # traces in a row for shapes that had one
        self._storing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fusion, (self.function, self._spelling)

    def __call__(self, args: Arguments, kwargs: Keywords) -> Any:
        try:
            result = self._quick(args, kwargs)
            if result is not _MISSED:
                self._repeats = 0
                return result
            key = _key(args, kwargs)
            for entry in self._entries.get(key, ()):
                if (result := entry.quick(args, kwargs)) is not _MISSED:
                    self._quick, self._repeats = entry.quick, 0
                    return result
            call, values = self.find(args, kwargs)
            for entry in self._entries.get(key, ()):
                if entry.trace is call:
                    entry.bind(self.function, values)
                    self._quick = entry.quick
            if isinstance(call, Trace):
                plain = as_written(call, self.function, values)
                return plain(args, kwargs, values) if plain else call(values)
        except LinAlgError:  # The function may have a handler. If not, the error gets its line.
            call, values = (lambda values: self.function(*args, **kwargs)), ()
        return call(values)

    def find(self, args: Arguments, kwargs: Keywords) -> tuple[Call, Sequence[Any]]:
        """Return what to call, and with what. It is a `Trace`, unless the plain function runs."""
        plain = (lambda values: self.function(*args, **kwargs)), ()
        if self.obstacle or trace_errors.get() is not None:
            return plain
        if _has_jax_arrays((args, kwargs)):
            with self._located():
                return self._for_jax.find(args, kwargs) or plain
        key = _key(args, kwargs)
        for entry in self._entries.get(key, ()):
            if (values := entry.fetch(args, kwargs)) is not None:
                self._repeats = 0
                return (
                    plain if _needs_plain_function(entry.arrays(values)) else (entry.trace, values)
                )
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

    @cached_property
    def _for_jax(self) -> "JaxFusion":
        from ..jax.fused.function import JaxFusion

        return JaxFusion(self.function, self.name)

    def _trace(
        self, key: Hashable, args: Arguments, kwargs: Keywords
    ) -> tuple[Call, Sequence[Any]] | None:
        is_repeat = key in self._entries
        tracing = traced(self.function, args, kwargs, self._spelling, is_repeat)
        obstacle, self._repeats = tracing.obstacle, self._repeats + is_repeat
        if tracing.changed_state and self._changed_state:  # Once, it may have filled a cache.
            obstacle = "each call changes an object that the function did not make"
        if self._repeats > _MOST_REPEATS:
            obstacle = "a Python value that it reads is new in each call. Pass that in an array"
        self._changed_state = tracing.changed_state
        if obstacle:
            self.obstacle, self._quick, self._entries = obstacle, _miss, {}
            message = f"fuse: {self.name} runs unfused, because {obstacle.rstrip('.')}."
            warnings.warn(message, RuntimeWarning, stacklevel=5)
        elif tracing.fetch:
            self._store(key, _Entry(tracing))
        return None if _needs_plain_function(tracing.arrays) else (tracing.call, tracing.values)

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
            with collecting_errors():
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
                    f"it passes an array to code that cannot be traced ({error}). Use the "
                    "functions of xla_linalg.namespace(x), or call it outside the fused function."
                )
            message = f"fuse: cannot trace {self.name}: {cause}{self._line(error)}"
            raise TraceError(message).with_traceback(error.__traceback__) from None

    def _line(self, error: Exception) -> str:
        places = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if is_users(frame)
        ]
        if not places:
            with suppress(AttributeError):
                code = self.function.__code__
                places = [(code.co_filename, code.co_firstlineno)]
        return "".join(
            f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'
            for file, line in places[-1:]
        )


def _key(args: Arguments, kwargs: Keywords) -> Hashable:
    shapes = [getattr(x, "shape", None) for x in leaves((args, kwargs))]
    return tuple([shape for shape in shapes if isinstance(shape, tuple)])


def _is_array(x: object) -> bool:
    names = "__array_namespace__", "__dask_graph__"
    return bool(registry.find(type(x))) or any(hasattr(type(x), name) for name in names)


def _has_jax_arrays(tree: Any) -> bool:
    if (jax := sys.modules.get("jax")) is None:
        return False
    parts = (vars(x) if is_dataclass(x) and hasattr(x, "__dict__") else x for x in leaves(tree))
    return any(isinstance(y, jax.Array) for x in leaves([*parts]) for y in jax.tree.leaves(x))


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
        return _torch_declines()(tensors)
    return any(x.ndim and not backend.is_plain(x) for x, backend in found)


def _torch_declines() -> Callable[[Sequence[Any]], bool]:
    from ..torch.fused import needs_plain_function

    return needs_plain_function
