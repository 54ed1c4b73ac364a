"""Plans calls on arrays that their library is watching.

An operation with a rule is one step, which takes its usual route. Any other is a composite, whose
elementwise parts the library differentiates itself.
"""

from collections.abc import Sequence
from functools import partial

from ...dtypes import Domain
from ...operation import Composite, Operation, Primitive
from ...plan.planner import Plan, Planner
from ...plan.runners import run_composite, run_primitive, run_routine
from ...shapes import Problem
from ...types import Array, Layout, Options, Outcome, Runner
from .rule import Recorder
from .table import RULES


class RecordingPlanner(Planner):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._recorder = recorder

    def plan(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Plan:
        if self._signature(arrays) is None:
            return self._new_plan(operation, arrays, options)
        return super().plan(operation, arrays, options)

    def _runner(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Runner:
        first = layouts[0]
        recorder, device, rule = self._recorder, first.device, RULES.get(operation)
        if rule is None:
            assert isinstance(operation, Composite), f"{operation.name} has no rule"
            return partial(
                run_composite, recorder, operation.portable, operation.returns_view, device, options
            )

        def step(*arrays: Array) -> Outcome:
            if rule.record:
                return rule.record(recorder, *arrays, *options)
            outputs, codes = recorder.apply(rule, arrays, options)
            return outputs[: len(outputs) - rule.by_products], codes

        if isinstance(operation, Primitive):
            if operation.domain is Domain.PRODUCT and first.autocast:
                return partial(run_primitive, recorder, operation, device, problem, False, options)
            if problem.missing:
                return partial(run_routine, recorder, operation, device, problem, step, ())
        return lambda arrays, with_codes: step(*arrays)
