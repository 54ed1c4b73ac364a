"""The step for a call of an operation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import jax.numpy as jnp

from ..core.derivative import Derivatives
from ..core.operation import Composite, Operation
from ..core.ops.norms.entrywise import POWER_NORM
from ..core.plan.runners import run_composite
from ..core.plan.tracing import trace
from ..core.types import Array, Options, Outcome, Shape
from ..fusion.backend import TracingBackend
from ..fusion.backpropagation import is_linear
from ..fusion.graph import array_input
from . import composites, rules
from .executor import Executor, executor
from .primitive import bind
from .recorder import JaxRecorder, recorder_for
from .routines import codes_are_read
from .steps import Labels, Result, StackedStep, cores_of, dense, jvp_of

_CODES = Result((), "int32")


@dataclass(frozen=True, repr=False)
class Call(StackedStep):
    """Its last result is the failure codes, if it runs `with_codes`."""

    operation: Operation
    options: Options
    ranks: tuple[int, ...]
    results: tuple[Result, ...]
    with_codes: bool
    is_final: bool  # `Derivative.record` has had its say.
    caller: str

    @property
    def name(self) -> str:
        return self.operation.name

    def labels(self, shapes: Sequence[Shape]) -> Labels | None:
        """XLA can shard any axis of a norm."""
        return (
            super().labels(shapes) if self.operation.can_fail or self.operation.derivative else None
        )

    @property
    def is_a_reduction(self) -> bool:
        return self.operation is POWER_NORM

    def spread_out(self, *arrays: Array) -> Sequence[Array]:
        return self._by_parts(arrays)

    def compute(self, on: Executor, arrays: Sequence[Array]) -> Sequence[Array]:
        plan = on.planner.plan(self.operation, arrays, self.options)
        with codes_are_read.set_to(self.with_codes):
            return self._flat(arrays, plan.run(arrays, self.with_codes))

    def recorded(self, *arrays: Array) -> Sequence[Array]:
        if not self.operation.derivative:
            return self._by_parts(arrays)
        plan = recorder_for(True, self.caller).planner.plan(self.operation, arrays, self.options)
        return self._flat(arrays, plan.run(arrays, self.with_codes))

    def _by_parts(self, arrays: Sequence[Array]) -> Sequence[Array]:
        on = recorder_for(True, self.caller)
        parts = on, self.operation.portable, False, on.device, self.options
        return self._flat(arrays, run_composite(*parts, arrays, self.with_codes))

    def jvp(
        self, arrays: Sequence[Array], tangents: Derivatives
    ) -> tuple[Sequence[Array], Derivatives]:
        derivative = self.operation.derivative
        if derivative is None:
            found = composites.jvp(self, arrays, tangents)
        else:
            found = (
                None
                if derivative.record and not self.is_final
                else rules.jvp(self, arrays, tangents)
            )
        return found or jvp_of(self.recorded, arrays, tangents)

    def is_linear(
        self, arrays: Sequence[Array], places: Sequence[int], used: Sequence[int]
    ) -> bool:
        on, cores = TracingBackend(executor("cpu"), records=True), cores_of(arrays, self.ranks)
        inputs = [array_input(k, *core) for k, core in enumerate(cores)]
        outputs, _ = on.run(self.operation, *map(on.wrap, inputs), options=self.options)
        return is_linear(on.target, [outputs[k].node for k in used], [inputs[k] for k in places])

    def _flat(self, arrays: Sequence[Array], outcome: Outcome) -> Sequence[Array]:
        outputs, codes = outcome
        if self.with_codes:
            outputs = [*outputs, jnp.zeros((), jnp.int32) if codes is None else codes]
        shapes = self.outputs([x.shape for x in arrays])
        return [jnp.broadcast_to(y, shape) for y, (shape, _) in zip(outputs, shapes, strict=True)]


def record_call(
    on: JaxRecorder,
    operation: Operation,
    ranks: tuple[int, ...],
    options: Options,
    arrays: Sequence[Array],
    with_codes: bool,
) -> Outcome:
    with_codes = with_codes and operation.can_fail
    results = _results(operation, options, cores_of(arrays, ranks)) + (_CODES,) * with_codes
    call = Call(
        operation, options, ranks[: len(arrays)], results, with_codes, on.expects, on.caller
    )
    outputs = bind(call, arrays)
    return (outputs[:-1], outputs[-1]) if with_codes else (outputs, None)


@lru_cache(1024)
def _results(
    operation: Operation, options: Options, cores: tuple[tuple[Shape, str], ...]
) -> tuple[Result, ...]:
    if operation.outputs:
        problem = operation.shapes([shape for shape, _ in cores], options)
        return tuple(Result(problem.shape(y.core), y.dtype(cores[0][1])) for y in operation.outputs)
    assert isinstance(operation, Composite)
    on = executor("cpu")
    outputs = trace(on, operation, [dense(*core, on) for core in cores], options).outputs
    return tuple(Result(y.shape, y.dtype) for y in outputs)
