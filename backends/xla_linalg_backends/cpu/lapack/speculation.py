"""Traces portable code on one problem, along the branches that most matrices take.

Where the code asks whether any mark `may_hold`, the answer is no, and the marks become a guard. A
matrix that fails a guard needs another trace, in which that answer is yes.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, NoReturn

from ...core.backend import Backend
from ...core.formula import Formula
from ...core.operation import Operation, Primitive
from ...core.plan.runners import run_primitive
from ...core.shapes import Problem
from ...core.types import Array, Layout, Options, Outcome, Runner
from ...fusion import graph as ir
from ...fusion.backend import TracingBackend, TracingPlanner
from ...fusion.graph import Node

Branch = frozenset[Node]  # the guards that fail on the way to it


class Unsupported(Exception):
    """No program can do this, so it runs by parts."""


class Trace(NamedTuple):
    tests: Sequence[Node]  # the guards, and the calls that may fail, in the order of the code
    outputs: Sequence[Node | None]


def traced(backend: Backend, formula: Formula, cores: Sequence[Layout], failed: Branch) -> Trace:
    on = _Speculating(backend, failed)
    inputs = [on.wrap(ir.array_input(k, x.shape, x.dtype)) for k, x in enumerate(cores)]
    outputs = formula.function(on, inputs, *formula.options)
    return Trace([*dict.fromkeys(on.tests)], [None if y is None else y.node for y in outputs])


class _Speculating(TracingBackend):
    speculates = True

    def __init__(self, target: Backend, failed: Branch) -> None:
        super().__init__(target)
        self.planner, self.tests, self._failed = _Planner(self), list[Node](), failed

    def keeps_whole(self, operation: Operation, problem: Problem) -> bool:
        return False

    def beneath(self, x: Array) -> Array:
        return x

    def may_hold(self, marks: Array) -> bool:
        guard = self.xp.any(marks).node
        if guard not in self._failed:
            self.tests.append(guard)
        return guard in self._failed

    def can_read(self, x: Array) -> NoReturn:
        raise Unsupported("it has a quicker way for values that it can read")


class _Planner(TracingPlanner):
    _backend: _Speculating

    def _prepare(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Runner:
        run = super()._prepare(operation, problem, layouts, options)
        if not isinstance(operation, Primitive):
            return run
        if any(0 in x.shape for x in layouts):
            empty = partial(run_primitive, self._backend, operation, "cpu", problem, True, options)
            return lambda arrays, with_codes: empty(arrays, False)

        def succeeding(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            """A matrix for which a routine fails leaves the program."""
            outputs, codes = run(arrays, with_codes)
            if codes is not None:
                self._backend.tests += codes.node.operands
            return outputs, None

        return succeeding
