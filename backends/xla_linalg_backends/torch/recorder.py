"""The backend for tensors that torch is watching, which runs each operation as an operator."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch

from ..core.dtypes import ITEM_BYTES
from ..core.operation import Composite, Operation
from ..core.ops.cholesky import CHOLESKY_INVERSE, CHOLESKY_INVERSE_BY_RULE
from ..core.ops.norms.condition import COND
from ..core.ops.norms.norms import euclidean_reduction
from ..core.ops.power import NEGATIVE_POWER, NEGATIVE_POWER_BY_RULE, POWER, POWER_BY_RULE
from ..core.ops.products import TENSORDOT
from ..core.plan.planner import Plan
from ..core.plan.recording import Recorder, RecordingPlanner
from ..core.shapes import Problem
from ..core.types import Array, Layout, Options, Outcome, Runner
from ..cpu.routing import CpuKernels
from . import BACKEND
from ._compat import autocast_is_on
from .backend import TorchBackend
from .composites import as_one_step
from .condition import cond_as_one_step
from .guards import keep, recall
from .namespaces import FOR_COMPOSITES
from .norms import norm_as_one_step
from .operators import OPERATORS
from .products import (
    by_torchs_function,
    is_quicker_by_parts,
    tensordot_as_one_step,
    torchs_function,
)
from .tracing import any_distributed, expects_a_derivative, only_autograd_may_watch, tangent

_RULES = {
    CHOLESKY_INVERSE: CHOLESKY_INVERSE_BY_RULE,
    POWER: POWER_BY_RULE,
    NEGATIVE_POWER: NEGATIVE_POWER_BY_RULE,
}


class _Planner(RecordingPlanner):
    _recorder: "TorchRecorder"
    _knows_layouts = False

    def plan(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Plan:
        if any_distributed(arrays):
            from . import sharded

            return sharded.plan(self, operation, arrays, options)
        return super().plan(operation, arrays, options)

    def _runner(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Runner:
        run = super()._runner(operation, problem, layouts, options)
        # The rules of derivatives, and fused functions, record their calls under no name.
        if operation.derivative or operation.returns_view or not self._recorder.caller:
            return run
        assert isinstance(operation, Composite)
        if is_quicker_by_parts(operation, problem, layouts[0].device):
            return run
        if whole := _with_a_rule(operation, layouts[0], options):
            run = partial(_by_rule, self._step(whole, options), run)
            if not whole.outputs[1:]:  # With no residuals to store, it is the quicker at any size.
                return run
        return as_one_step(operation, options, layouts[0].device, run, self._knows_layouts)


def _with_a_rule(operation: Composite, x: Layout, options: tuple[Any, ...]) -> Composite | None:
    """On the CPU, a node of autograd for each part would cost more than torch's whole call."""
    if x.device != "cpu" or x.dtype not in ITEM_BYTES or 0 in x.shape:
        return None
    if operation in (POWER, NEGATIVE_POWER) and not 1 < abs(options[0]) < 2**63:
        return None
    return _RULES.get(operation) if isinstance(BACKEND.kernels("cpu"), CpuKernels) else None


def _by_rule(step: Runner, by_parts: Runner, arrays: Sequence[Array], with_codes: bool) -> Outcome:
    outputs, codes = (step if expects_a_derivative(arrays) else by_parts)(arrays, with_codes)
    return outputs[:1], codes


class _EagerPlanner(_Planner):
    """Where only autograd is watching, a step is bound to the plan that computes it."""

    _knows_layouts = True

    def __init__(self, recorder: "TorchRecorder") -> None:
        super().__init__(recorder)
        self._general = _Planner(recorder)

    def plan(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Plan:
        name = self, operation, options
        plan: Plan | None = recall(BACKEND.planner, name, arrays)
        plan = plan or _eager(name, arrays, partial(self._new_plan, operation, arrays, options))
        return plan or self._general.plan(operation, arrays, options)

    def _runner(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Runner:
        run = super()._runner(operation, problem, layouts, options)
        if function := torchs_function(operation, problem, layouts, options):
            return by_torchs_function(function, operation.returns_view, run)
        if operation is COND:
            return cond_as_one_step(layouts[0], options[0], run)
        if operation is TENSORDOT:
            return tensordot_as_one_step(layouts, options[0], run)
        if isinstance(operation, Composite) and (
            reduction := euclidean_reduction(operation, layouts[0].shape, options)
        ):
            return norm_as_one_step(layouts[0], *reduction, run)
        return run

    def _step(self, operation: Operation, options: Options) -> Runner:
        return OPERATORS[operation.derivative].planned(options, self._recorder.caller)


def _eager(name: Hashable, arrays: Sequence[Array], prepare: Callable[[], Any]) -> Any:
    """Keep what is prepared among the plain plans, on which it rests. Return None under a mode."""
    if not only_autograd_may_watch(arrays):
        return None
    found = BACKEND.planner.remembered(name, arrays, prepare)
    keep(BACKEND.planner, name, arrays, found)
    return found


class TorchRecorder(TorchBackend, Recorder):
    xp = FOR_COMPOSITES

    def __init__(self, caller: str) -> None:
        super().__init__()
        self.planner = _EagerPlanner(self)
        self.plain = BACKEND
        self.caller = caller

    def plan(
        self, operation: Operation, arrays: Sequence[Array], options: Options, caller: str
    ) -> Plan:
        recorder = self.recorder(caller) if self.is_watched(arrays) else self
        return recorder.planner.plan(operation, arrays, options)

    def apply(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Outcome:
        operator, name = OPERATORS[operation.derivative], (self, operation, options)
        run: Runner | None = recall(BACKEND.planner, name, arrays)
        if run := run or _eager(name, arrays, partial(operator.planned, options, self.caller)):
            return run(arrays, True)
        results = operator.call(*arrays, *options, self.caller)
        return (results[:-1], results[-1]) if operation.can_fail else (results, None)

    expects_a_derivative: Any = staticmethod(expects_a_derivative)
    tangent: Any = staticmethod(tangent)

    def signature(self, arrays: Sequence[Array]) -> Hashable:
        key: tuple[object, ...] = autocast_is_on(), torch.get_default_dtype()
        for x in arrays:
            if x.layout is not torch.strided or x.is_nested:
                return None
            shape = x.shape
            if not all(type(size) is int for size in shape):  # Each trace must check its own sizes.
                return None
            key += shape, x.dtype, x.device, x.is_neg()
        return key

    def can_read(self, x: Array) -> bool:
        return False
