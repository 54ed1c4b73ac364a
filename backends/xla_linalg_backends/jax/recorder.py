"""The backend that JAX's transforms see, on which an operation becomes one step."""

from collections.abc import Sequence
from functools import cache, partial

import jax.numpy as jnp

from ..core.dtypes import ITEM_BYTES, Domain
from ..core.operation import Composite, Operation, Primitive
from ..core.plan.recording import Recorder, RecordingPlanner
from ..core.plan.runners import run_routine
from ..core.shapes import Problem
from ..core.types import Array, Layout, Options, Outcome, Runner
from .arrays import JaxArrays
from .executor import expected_executor, is_xlas_composite, is_xlas_product


class _Planner(RecordingPlanner):
    _recorder: "JaxRecorder"

    def _runner(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Runner:
        recorder, first = self._recorder, layouts[0]
        # Within a function, our rule keeps a failed matrix's NaN out of a gradient of zero.
        needs_rule = (
            recorder.expects and operation.domain is Domain.EXACT and first.dtype in ITEM_BYTES
        )
        if (
            isinstance(operation, Primitive)
            and not needs_rule
            and is_xlas_product(operation, problem, first.dtype, expected_executor().device)
        ):
            precision = "highest" if operation.domain is Domain.EXACT else None
            return lambda arrays, with_codes: ((jnp.matmul(*arrays, precision=precision),), None)
        if operation.derivative:
            return super()._runner(operation, problem, layouts, options)
        if isinstance(operation, Primitive):
            apply = partial(recorder.apply, operation, options=options)
            return partial(
                run_routine, recorder, operation, first.device, problem, lambda *xs: apply(xs), ()
            )
        assert isinstance(operation, Composite)
        if not is_xlas_composite(operation, first.dtype) and operation.generated != "never":
            stacked = operation.one_problem([x.shape for x in layouts], options)
            if stacked and not problem.missing:
                return partial(recorder.step, operation, *stacked)
        return super()._runner(operation, problem, layouts, options)

    def _step(self, operation: Operation, options: Options) -> Runner:
        return partial(self._recorder.step, operation, tuple(map(len, operation.cores)), options)


class JaxRecorder(JaxArrays, Recorder):
    """JAX does not say ahead whether it will differentiate a step.

    So a step is first recorded as if it will not. The step's rule of forward mode, which reverse
    mode uses too, records it again on a recorder that `expects` a derivative.
    """

    def __init__(self, expects: bool, caller: str) -> None:
        super().__init__()
        self.planner, self.expects, self.caller = _Planner(self), expects, caller
        self.plain = recorder_for(False, caller) if expects else self

    def step(
        self,
        operation: Operation,
        ranks: tuple[int, ...],
        options: Options,
        arrays: Sequence[Array],
        with_codes: bool,
    ) -> Outcome:
        from .calls import record_call

        return record_call(self, operation, ranks, options, arrays, with_codes)

    def apply(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Outcome:
        return self.step(operation, tuple(map(len, operation.cores)), options, arrays, True)

    def is_watched(self, arrays: Sequence[Array]) -> bool:
        return True

    def expects_a_derivative(self, arrays: Sequence[Array]) -> bool:
        return self.expects

    def tangent(self, x: Array) -> Array | None:
        """JAX forbids a result to depend on a tangent."""
        return None


@cache
def recorder_for(expects: bool, caller: str = "") -> JaxRecorder:
    """If there is a `caller`, derivatives report their failures under its name."""
    return JaxRecorder(expects, caller)
