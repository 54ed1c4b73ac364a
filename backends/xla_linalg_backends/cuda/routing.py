"""Chooses between our warp kernels, our block kernels and the vendor's libraries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..core.backend import Backend
from ..core.dtypes import INTEGERS, ITEM_BYTES, Domain
from ..core.operation import Decomposition, Primitive
from ..core.ops.elongated import AFTER_QR
from ..core.plan.call import Call, describe_call
from ..core.shapes import Problem
from ..core.types import Array, Layout, Options, Outcome, Route, Runner
from . import (
    block_tuning,
    eig_tuning,
    exponential_tuning,
    gap_tuning,
    pencil_tuning,
    spectral_tuning,
    warp_tuning,
)
from .kernel import Kernel
from .launch_plan import Launcher, plan_launch, runner
from .vendor import staging


class Vendor(Protocol):
    """cuBLAS and cuSOLVER on one device. Each method returns a route, or why there is none."""

    def product(
        self, backend: Backend, primitive: Primitive, problem: Problem, layouts: Sequence[Layout]
    ) -> Route | str: ...

    def factorisation(
        self,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        device: str,
        options: Options,
    ) -> Route | str: ...

    def spectrum(
        self, backend: Backend, primitive: Primitive, problem: Problem, device: str
    ) -> Route | str: ...


@dataclass(frozen=True)
class CudaKernels:
    launcher: Launcher
    vendor: Vendor | None = None

    def route(
        self,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        options: Options,
    ) -> Route | Decomposition | str:
        call = describe_call(primitive, problem, layouts[0], options)
        if call.routine in spectral_tuning.ROUTINES:
            return self._spectrum(call, backend, primitive, problem, layouts)
        kernel = self._first_choice(call)
        if kernel is None and call.routine == "matmul":
            return self._large_product(backend, primitive, problem, layouts)
        if call.routine == "lu_inverse" and not (
            self.vendor and block_tuning.vendor_is_faster(call)
        ):
            kernel = block_tuning.select(call, self.launcher.shared_bytes, self.launcher.processors)
        if kernel is None and primitive.decomposition:
            return primitive.decomposition
        if kernel is None and call.routine in block_tuning.KERNELS:
            kernel = block_tuning.select(call, self.launcher.shared_bytes, self.launcher.processors)
            wanted = kernel is None or block_tuning.vendor_is_faster(call)
            if self.vendor and wanted and call.routine != "lu_repair":
                found = self.vendor.factorisation(
                    backend, primitive, problem, layouts[0].device, options
                )
                if isinstance(found, Route) or kernel is None:
                    return found
        if kernel is None:
            return f"we have no kernel for {call.routine} at this size"
        return self._launched(kernel, call, backend, primitive, problem, layouts)

    def _first_choice(self, call: Call) -> Kernel | None:
        if call.routine in staging.ROUTINES:
            return staging.select(call)
        if call.routine in gap_tuning.ROUTINES:
            return gap_tuning.select(call)
        if call.routine in eig_tuning.ROUTINES:
            return eig_tuning.select(call, self.launcher.shared_bytes, self.launcher.processors)
        if call.routine in exponential_tuning.ROUTINES:
            return exponential_tuning.select(call, self.launcher.shared_bytes)
        if call.routine in pencil_tuning.ROUTINES:
            return pencil_tuning.select(call, self.launcher.shared_bytes)
        return warp_tuning.select(call) if call.dtype in ITEM_BYTES else None

    def _spectrum(
        self,
        call: Call,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
    ) -> Route | Decomposition | str:
        kernel = spectral_tuning.select(call, self.launcher.shared_bytes, self.launcher.processors)
        if kernel is None and primitive in AFTER_QR and spectral_tuning.starts_with_qr(call):
            return AFTER_QR[primitive]
        wanted = kernel is None or spectral_tuning.vendor_is_faster(call)
        if self.vendor and wanted and call.routine not in (*spectral_tuning.FUSED, "eigh_repair"):
            found = self.vendor.spectrum(backend, primitive, problem, layouts[0].device)
            if isinstance(found, Route) or kernel is None:
                return found
        if kernel is None:
            return f"we have no kernel for {call.routine} at this size"
        return self._launched(kernel, call, backend, primitive, problem, layouts)

    def _large_product(
        self, backend: Backend, primitive: Primitive, problem: Problem, layouts: Sequence[Layout]
    ) -> Route | str:
        reason = "the library's product is as fast as any at this size and dtype"
        dtype = layouts[0].dtype
        if backend.routines.blocks_host("matmul", problem, dtype):
            return (
                self.vendor.product(backend, primitive, problem, layouts) if self.vendor else reason
            )
        plain = all(x.shape[:-2] == problem.batch and 0 not in x.strides for x in layouts)
        if not plain or problem.missing or primitive.domain is Domain.EXACT or dtype in INTEGERS:
            return reason

        # Such a product needs none of the portable route's care, which takes as long as it does.
        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            return (backend.routines.matmul(*arrays),), None

        return Route(f"{backend.name}:matmul", reason, False, lambda: run)

    def _launched(
        self,
        kernel: Kernel,
        call: Call,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
    ) -> Route:
        def prepare() -> Runner:
            launch = plan_launch(kernel, call, primitive, problem, layouts)
            start = self.launcher.bind(launch)
            return runner(backend, primitive, problem, layouts[0], start, launch.scratch_bytes)

        return Route(f"{self.launcher.name}:{call.routine}", kernel.reason, False, prepare)
