"""The backend for tensors that torch is watching, which runs each operation as an operator."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from ..core.operation import Composite, Operation
from ..core.plan.planner import Plan
from ..core.plan.recording import Recorder, RecordingPlanner
from ..core.shapes import Problem
from ..core.types import Array, Layout, Options, Outcome, Runner
from . import BACKEND
from ._compat import autocast_is_on
from .backend import TorchBackend
from .composites import as_one_step
from .namespaces import FOR_COMPOSITES
from .operators import OPERATORS
from .tracing import any_distributed, expects_a_derivative, tangent


class _Planner(RecordingPlanner):
    _recorder: "TorchRecorder"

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
        return as_one_step(operation, options, layouts[0].device, run)


class TorchRecorder(TorchBackend, Recorder):
    xp = FOR_COMPOSITES

    def __init__(self, caller: str) -> None:
        super().__init__()
        self.planner = _Planner(self)
        self.plain = BACKEND
        self.caller = caller

    def apply(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Outcome:
        results = OPERATORS[operation.derivative].call(*arrays, *options, self.caller)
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
