"""Plans calls on arrays that their library is watching.

An operation with a `Derivative` is one step, which takes its usual route. Any other is a composite,
whose elementwise parts the library differentiates itself.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

from ..backend import Backend
from ..dtypes import Domain
from ..operation import Composite, Operation, Primitive
from ..shapes import Problem
from ..types import Array, Layout, Options, Outcome, Runner
from .planner import Plan, Planner
from .runners import run_composite, run_primitive, run_routine


class Recorder(Backend):
    """A backend whose arrays the library is watching."""

    records = True
    plain: Backend  # the one that computes

    @abstractmethod
    def apply(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Outcome:
        """Run an operation that has a `Derivative` as one step."""

    @abstractmethod
    def expects_a_derivative(self, arrays: Sequence[Array]) -> bool:
        """Say whether to spend work now that a derivative would otherwise have to repeat."""

    @abstractmethod
    def tangent(self, x: Array) -> Array | None:
        """Return the tangent of x, if the innermost transform but for maps is forward mode."""


class RecordingPlanner(Planner):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._recorder = recorder

    def plan(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Plan:
        if self._signature(arrays) is None:
            return self._new_plan(operation, arrays, options)
        return super().plan(operation, arrays, options)

    def _step(self, operation: Operation, options: Options) -> Runner:
        """Return the runner that records an operation with a `Derivative` as one step."""
        return lambda arrays, with_codes: self._recorder.apply(operation, arrays, options)

    def _runner(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Runner:
        first = layouts[0]
        recorder, device, derivative = self._recorder, first.device, operation.derivative
        if derivative is None:
            assert isinstance(operation, Composite), f"{operation.name} has no derivative"
            return partial(
                run_composite, recorder, operation.portable, operation.returns_view, device, options
            )

        run = usual = self._step(operation, options)
        if record := derivative.record:

            def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
                return record(recorder, operation, *arrays) or usual(arrays, with_codes)

        def step(*arrays: Array) -> Outcome:
            return run(arrays, True)

        if isinstance(operation, Primitive):
            if operation.domain is Domain.PRODUCT and first.autocast:
                return partial(run_primitive, recorder, operation, device, problem, False, options)
            if problem.missing:
                return partial(run_routine, recorder, operation, device, problem, step, ())
        return run
