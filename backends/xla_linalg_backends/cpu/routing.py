"""Chooses between our SIMD kernels and the library's routines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..core.backend import Backend
from ..core.operation import Decomposition, Primitive
from ..core.plan.call import Call, describe_call
from ..core.shapes import Problem
from ..core.types import Layout, Options, Route, Runner
from . import extension, tuning
from .job import panel_count, plan_job, runner
from .threads import useful_threads


@dataclass(frozen=True)
class CpuKernels:
    instruction_set: str
    thread_limit: Callable[[], int]

    def route(
        self,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        options: Options,
    ) -> Route | Decomposition | str:
        call = describe_call(primitive, problem, layouts[0], options)
        if reason := self._why_not(call):
            served = backend.routines.serves(primitive.routine, layouts[0])
            return reason if served else primitive.decomposition or reason
        lanes = tuning.lanes(call.dtype, self.instruction_set)

        def prepare() -> Runner:
            job = plan_job(call, primitive, problem, layouts)
            entry = extension.entry(self.instruction_set, call.dtype)
            threads = self._threads(call, lanes)
            return runner(backend, primitive, problem, call.dtype, job, entry, threads)

        reason = f"a SIMD register holds an entry of {lanes} matrices"
        return Route(f"{self.instruction_set}:{call.routine}", reason, True, prepare)

    def _why_not(self, call: Call) -> str:
        if not tuning.has_kernel(call):
            return f"we have no kernel for {call.routine} at this size and dtype"
        if tuning.library_is_faster(call, self.instruction_set):
            return "the library's routine is faster at this size and batch"
        return ""

    def _threads(self, call: Call, lanes: int) -> Callable[[], int]:
        panels = panel_count(call)
        tiles = -(-call.count * panels // lanes)
        useful = useful_threads(tiles, tuning.tile_nanoseconds(call, call.nrhs // panels))
        return (lambda: 1) if useful == 1 else lambda: min(useful, self.thread_limit())
