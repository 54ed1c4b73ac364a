"""Gives a call to the first candidate of the registry that takes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..core.backend import Backend
from ..core.formula import Formula, ResultBatches
from ..core.operation import Composite, Primitive
from ..core.plan.call import Call, describe_call
from ..core.shapes import Problem
from ..core.types import Layout, Options, Route
from . import registry
from .launch_plan import Launcher, kernel_route
from .spec import Candidate, Fallback, Found, GridSpec, KernelSpec, Request, Vendor

if TYPE_CHECKING:
    from .fused.launch import FusedKernels


@dataclass(frozen=True)
class CudaKernels:
    launcher: Launcher
    vendor: Vendor

    def route(
        self,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        options: Options,
    ) -> Found:
        call = describe_call(primitive, problem, layouts[0], options)
        request = Request(call, backend, primitive, problem, layouts, self.vendor)
        reason = f"we have no kernel for {call.routine} at this size"
        for candidate in self.candidates(call):
            if isinstance(candidate, KernelSpec | GridSpec):
                return self.kernel_route(candidate, request)
            assert isinstance(candidate, Fallback)
            found = candidate.find(request, candidate) or reason
            if not isinstance(found, str):
                return found
            reason = found
        return primitive.decomposition or reason

    def candidates(self, call: Call) -> Iterable[Candidate]:
        return registry.accepting(call, self.launcher.device)

    def kernel_route(self, spec: KernelSpec | GridSpec, request: Request) -> Route:
        return kernel_route(spec, request, self.launcher)

    def composite_route(
        self, backend: Backend, composite: Composite, layouts: Sequence[Layout], options: Options
    ) -> Route | None:
        return None  # Those are generated.

    def generated(
        self, backend: Backend, formula: Formula, layouts: Sequence[Layout], batches: ResultBatches
    ) -> Route | None:
        from ..fusion.formulas import generated_route

        return generated_route(backend, self.fused(), formula, layouts, batches)

    def fused(self) -> "FusedKernels":
        # It takes a while to import, and primitives do without it.
        from .fused.launch import FusedKernels

        return FusedKernels(self.launcher)
