"""Keeps the translations of one fused function, and finds the one for a call.

Unlike `jax.jit`, it traces again when something that the function reads has changed.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Number
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import PartitionSpec

from ...core.errstate import state
from ...core.types import Array, Shape
from ...fusion.arrays import TraceError, collecting_errors, trace_errors
from ...fusion.graph import Graph
from ...fusion.guard import Fetch
from ...fusion.long_batch import compiles
from ...fusion.program import Report
from ...fusion.reach import Reach
from ...fusion.watching import watching
from .. import BACKEND, _compat
from ..arrays import is_traced
from ..backend import NeedsValues
from ..executor import expected_executor
from ..sharding import is_explicitly_sharded
from .graph_steps import Fused, program
from .short_batches import with_long_batches
from .translation import Equation, Translation, translated
from .trees import Structure, flattened

_MOST_SIGNATURES, _MOST_TRACES = 256, 8
_ARRAYS = jax.Array, np.ndarray, np.generic
_READS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerIntegerConversionError,
)


def _device(kind: object) -> None:
    """Code for the Array API passes `device=x.device`, which JAX's tracers refuse elsewhere."""
    if trace_errors.get() is None:
        raise AttributeError("device")


_compat.give_tracers("device", property(_device))


@lru_cache(256)
def _jitted(name: str, translation: Translation) -> Callable[..., Sequence[Array]]:
    """A new trace mostly gives an equal translation, and then compiles nothing."""

    def function(*arrays: Array) -> Sequence[Array]:
        return translation(*arrays)

    function.__name__ = function.__qualname__ = name
    jitted: Callable[..., Sequence[Array]] = jax.jit(function)
    return jitted


class _Arguments(NamedTuple):
    structure: Structure
    leaves: list[Any]
    places: tuple[int, ...]  # of those that are traced

    @property
    def traced(self) -> list[Any]:
        return [self.leaves[place] for place in self.places]

    def replaced(self, values: Sequence[Any]) -> Any:
        leaves = [*self.leaves]
        for place, x in zip(self.places, values, strict=True):
            leaves[place] = x
        return self.structure.filled(iter(leaves))

    def others(self) -> Any:
        """Return the arguments and keywords without what is traced."""
        return self.replaced([None] * len(self.places))


@dataclass(frozen=True)
class Trace:
    """It is called with the leaves of the arguments that are traced."""

    translation: Translation
    run: Callable[..., Sequence[Array]]
    constants: Sequence[Array]
    results: _Arguments  # with None for the arrays

    def __call__(self, values: Sequence[Any]) -> Any:
        return self.results.replaced(self.run(*values, *self.constants))

    def explain(self, values: Sequence[Any]) -> Report:
        on, reports = expected_executor(values), []
        for work, *_ in self.translation.segments:
            if isinstance(work, Fused):
                reports.append(program(on, work.graph, work.long).explain())
            elif isinstance(work, Equation):
                name = work.primitive.name
                reports.append(Report(f"jax:{name}", 1, True, (f"JAX runs {name} itself",), ()))
            elif not all(x.kind in ("constant", "broadcast") for x in Graph.nodes(work)):
                reason = "XLA fuses what needs no product or factorisation"
                reports.append(Report("jax:elementwise", 1, on.device == "cpu", (reason,), ()))
        return Report(
            " + ".join(dict.fromkeys(x.route for x in reports)) or "jax:elementwise",
            sum(x.kernels for x in reports),
            any(x.blocks_host for x in reports),
            tuple(dict.fromkeys(split for x in reports for split in x.splits)),
            tuple(source for x in reports for source in x.sources),
        )


class JaxFusion:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        self._traces: dict[Hashable, list[tuple[Fetch, Trace | None]]] = {}
        self._traced_kinds: tuple[type, ...] = (*_ARRAYS, float)

    def find(self, args: Any, kwargs: Any) -> tuple[Trace, Sequence[Any]] | None:
        """Return None if the plain function must run."""
        if state.get().mode in ("raise", "defer"):
            return None
        try:
            return self._find(args, kwargs, self._traced_kinds)
        except Exception:
            has_floats = any(type(x) is float for x in flattened((args, kwargs), True)[0])
            if not (has_floats and float in self._traced_kinds):
                raise
        found = self._find(args, kwargs, _ARRAYS)
        self._traced_kinds = _ARRAYS  # Some code needs true floats.
        return found

    def _find(
        self, args: Any, kwargs: Any, kinds: tuple[type, ...]
    ) -> tuple[Trace, Sequence[Any]] | None:
        leaves, structure = flattened((args, kwargs), only_frozen=True)
        arguments = _Arguments(
            structure, leaves, tuple([k for k, x in enumerate(leaves) if isinstance(x, kinds)])
        )
        values, others = arguments.traced, arguments.others()
        key = structure, arguments.places, _compat.trace_context(), *map(jax.typeof, values)
        for holds, trace in self._traces.get(key, ()):
            if holds(*others) is not None:
                return (trace, values) if trace else None
        trace = self._traced(key, arguments)
        return (trace, values) if trace else None

    def _traced(self, key: Hashable, arguments: _Arguments) -> Trace | None:
        args, kwargs = arguments.others()
        with closing(Reach(self._function, args, kwargs, (BACKEND, BACKEND.device))) as reach:
            try:
                trace = self._translated(arguments, reach)
            except NeedsValues:  # The function has chosen an `errstate` that raises.
                trace = None
            except _READS_VALUES as error:
                raise TraceError(
                    "it needs the values of an array. Compute both sides of a branch, and choose "
                    "with xp.where."
                ).with_traceback(error.__traceback__) from None
            # JAX's arrays cannot change, but Python may have read their values.
            for x in reach.arrays:
                reach.guard.require(f"{x.variable} is {reach.guard.constant(x.value)}")
            holds, outside = reach.guard.compile(), [x.value for x in reach.arrays]
        is_lasting = not (reach.obstacle or is_traced(*outside)) and holds(args, kwargs) is not None
        if is_lasting and (trace is None or _can_be_shared(trace)):
            on = expected_executor(arguments.traced)
            if trace and compiles(on, on.device):
                trace = self._for_long_batches(trace, arguments, lambda: holds(args, kwargs))
            self._traces[key] = [(holds, trace), *self._traces.pop(key, ())][:_MOST_TRACES]
            if len(self._traces) > _MOST_SIGNATURES:
                self._traces.pop(next(iter(self._traces)), None)
        return trace

    def _for_long_batches(
        self, trace: Trace, arguments: _Arguments, holds: Callable[[], object]
    ) -> Trace:
        def traced_with(shapes: Mapping[int, Shape]) -> Translation | None:
            other = None
            with suppress(Exception):  # The function need not accept them.
                other = self._translated(arguments, None, shapes)
            if holds() is not None:
                return other.translation if other else None
            self._translated(arguments, None)  # It has stored something of its shapes.
            return None

        on, count = expected_executor(arguments.traced), len(arguments.places)
        translation = with_long_batches(on, trace.translation, count, traced_with)
        return replace(trace, translation=translation, run=_jitted(self._name, translation))

    def _translated(
        self, arguments: _Arguments, reach: Reach | None, shapes: Mapping[int, Shape] = {}
    ) -> Trace | None:
        """The arguments at some places may get other `shapes`."""
        results: list[_Arguments] = []

        def function(*values: Array) -> list[Array]:
            args, kwargs = arguments.replaced(values)
            with collecting_errors(), watching([(reach, {})] if reach else []):
                returned = self._function(*args, **kwargs)
            leaves, structure = flattened(returned, only_frozen=False)
            places = tuple(k for k, x in enumerate(leaves) if isinstance(x, jax.Array))
            others = [None if k in places else x for k, x in enumerate(leaves)]
            if any(is_traced(*jax.tree.leaves(getattr(x, "__dict__", None))) for x in others):
                raise TraceError("it returns arrays in an object. Use a tuple, dict or dataclass.")
            results.append(_Arguments(structure, others, places))
            return [leaves[k] for k in places]

        kinds = [*map(jax.typeof, arguments.traced)]
        whole = [x.update(sharding=x.sharding.update(spec=PartitionSpec())) for x in kinds]
        whole = [x.update(shape=shapes[k]) if k in shapes else x for k, x in enumerate(whole)]
        translation, constants = translated(
            self._name, jax.make_jaxpr(function)(*map(_like, whole))
        )
        # The types of JAX's own steps hold their shardings, which the trace has left out.
        is_fused = all(isinstance(x.work, Fused) for x in translation.segments)
        if is_explicitly_sharded(*kinds) and not is_fused:
            return None
        return Trace(translation, _jitted(self._name, translation), constants, *results)


def _like(kind: Any) -> jax.ShapeDtypeStruct:
    placed = {"sharding": kind.sharding, "manual_axis_type": kind.manual_axis_type}
    placed = {} if kind.sharding.mesh.empty else placed
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type, **placed)


def _can_be_shared(trace: Trace) -> bool:
    """Say whether later calls may have its constants, and its results that are not arrays."""
    are_values = all(isinstance(x, Number | str | None) for x in trace.results.leaves)
    return are_values and not is_traced(*trace.constants)
