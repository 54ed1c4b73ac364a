"""Chooses between our SIMD kernels and the library's routines."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ..core.backend import Backend
from ..core.dtypes import ITEM_BYTES, real_of
from ..core.forks import is_forked
from ..core.formula import Formula, ResultBatches
from ..core.operation import Composite, Decomposition, Primitive
from ..core.ops.cholesky import CHOLESKY_INVERSE, CHOLESKY_INVERSE_BY_RULE, WHOLE_CHOLESKY_INVERSE
from ..core.ops.matmul import MATMUL
from ..core.ops.norms.condition import COND
from ..core.ops.norms.norms import euclidean_reduction
from ..core.ops.products import TENSORDOT
from ..core.ops.schur.form import SCHUR
from ..core.plan.call import SAME_BITS_UP_TO, SUBSTITUTIONS, Call, describe_call
from ..core.shapes import Problem
from ..core.types import Axes, Layout, Options, Route, Runner
from . import extension, tuning
from .job import panel_count, plan_job, runner
from .lapack.library import Lapack, pool
from .lapack.norms import norm_route
from .lapack.routes import Request, serves
from .library_calls import library_route, long_tensordot
from .triangles import with_triangles_first
from .tuning import LARGEST_FUSED_ORDER

if TYPE_CHECKING:
    from .fused.launch import FusedKernels

_PRODUCTS = ("matmul", "einsum", "multi_dot", "tensordot", "matrix_power")


@dataclass(frozen=True)
class CpuKernels:
    instruction_set: str
    thread_limit: Callable[[], int]
    lapack: Lapack  # of the arrays' library

    def route(
        self,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        options: Options,
    ) -> Route | Decomposition | str:
        found, x = self._route(backend, primitive, problem, layouts, options), layouts[0]
        if primitive is not SCHUR or x.shape[-1] <= SAME_BITS_UP_TO or backend.is_lazy:
            return found
        if not isinstance(found, Route):
            usual = backend.without_kernels.planner.select(primitive, problem, layouts, options)
            assert isinstance(usual, Route)
            found = usual._replace(reason=str(found))
        return found if 0 in x.shape else with_triangles_first(backend, x, found)

    def _route(
        self,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        options: Options,
    ) -> Route | Decomposition | str:
        call = describe_call(primitive, problem, layouts[0], options)
        has_lapack = extension.has_lapack_entries() and serves(self.lapack, call, layouts)
        served = backend.routines.serves(primitive.routine, layouts[0])
        if reason := self._why_not(call, has_lapack, served):
            # torch makes one tall product of a stack and a matrix.
            is_tall = len(layouts[-1].shape) == 2 < len(layouts[0].shape)
            suits_torch = primitive is MATMUL and (is_tall or not has_lapack)
            if route := suits_torch and library_route(backend, MATMUL, layouts, options):
                return route._replace(reason=reason)
            if has_lapack and not call.strict:  # Only a kernel makes that test as it factors.
                return self.lapack_route(backend, primitive, problem, layouts, call, reason)
            if call.routine == "matrix_exp":
                whole = backend.planner.whole(primitive, problem, layouts, options)
                return whole or primitive.decomposition or reason
            return reason if served else primitive.decomposition or reason
        lanes = _lanes(call.dtype, self.instruction_set)
        prepare = partial(self.kernel_runner, backend, primitive, problem, layouts, call)
        reason = f"a SIMD register holds an entry of {lanes} matrices"
        return Route(f"{self.instruction_set}:{call.routine}", reason, True, prepare)

    def kernel_runner(
        self,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        call: Call,
    ) -> Runner:
        job, useful = plan_job(call, primitive, problem, layouts), self.useful_threads(call)
        entry = extension.entry(self.instruction_set, call.dtype)
        threads = None if useful == 1 else lambda: min(useful, self.thread_limit())
        return runner(backend, primitive, problem, call.dtype, job, entry, threads, self._pool)

    def lapack_route(
        self,
        backend: Backend,
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        call: Call,
        reason: str,
    ) -> Route | str:
        library = backend, self.lapack, self._pool_limit
        return Request(*library, primitive, problem, layouts, call).route(reason)

    def composite_route(
        self, backend: Backend, composite: Composite, layouts: Sequence[Layout], options: Options
    ) -> Route | None:
        if reduction := euclidean_reduction(composite, layouts[0].shape, options):
            return self.norm_route(backend, layouts[0], *reduction)
        if composite is COND:  # Its shape rule is no `Cores`, so the planner would not ask.
            problem = composite.shapes([layouts[0].shape], options)
            return backend.planner.whole(composite, problem, layouts, options)
        inverts = composite in (CHOLESKY_INVERSE, CHOLESKY_INVERSE_BY_RULE)
        if inverts and self._suits_potri(layouts[0]):
            problem, whole = composite.shapes([layouts[0].shape], options), WHOLE_CHOLESKY_INVERSE
            route = self.route(backend, whole, problem, layouts, options)
            return route if isinstance(route, Route) else None
        if composite is TENSORDOT and (product := long_tensordot(backend, layouts, *options)):
            return product
        return library_route(backend, composite, layouts, options)

    def _suits_potri(self, x: Layout) -> bool:
        """It does where no kernel would take the solve among its parts."""
        n, count = x.shape[-1], math.prod(x.shape[:-2])
        solve = Call("solve_triangular", x.dtype, (), {"n": n, "k": n}, n, count, count, 0)
        return n > SAME_BITS_UP_TO and count > 0 and bool(self._why_not(solve, has_lapack=True))

    def norm_route(
        self, backend: Backend, layout: Layout, axes: Axes, keepdims: bool, least: float = 0.0
    ) -> Route | None:
        if not extension.has_lapack_entries():
            return None
        return norm_route(backend, self.lapack, self._pool_limit, layout, axes, keepdims, least)

    def generated(
        self, backend: Backend, formula: Formula, layouts: Sequence[Layout], batches: ResultBatches
    ) -> Route | None:
        ranks = zip(layouts, formula.core_ranks, strict=True)
        cores = [x.shape[len(x.shape) - rank :] or (1,) for x, rank in ranks]
        order, longest = max(map(min, cores)), max(map(max, cores))
        first = layouts[0].shape
        count = math.prod(first[: len(first) - formula.core_ranks[0]])
        suits_lanes = longest <= LARGEST_FUSED_ORDER or count >= tuning.LEAST_THIN_MATRICES
        is_small = order <= SAME_BITS_UP_TO and suits_lanes
        fills_lanes = max(math.prod(x.shape) for x in layouts) >= tuning.LEAST_GENERATED_ENTRIES
        if () in batches and len(first) == 2:  # The batch shares this matrix.
            fills_lanes |= max(map(math.prod, batches)) >= tuning.LEAST_THIN_MATRICES
        # The BLAS is the quicker for larger products, and a library goes along a long vector at the
        # speed of memory.
        is_product = formula.name.startswith(_PRODUCTS) and order > SAME_BITS_UP_TO
        if (is_small or fills_lanes) and not is_product and min(cores[0]) <= LARGEST_FUSED_ORDER:
            from ..fusion.formulas import generated_route

            small = formula._replace(any_size=False)
            if formula.name == "lstsq":  # It is one step of a graph, but has no kernel of its own.
                small = small._replace(least_steps=1)
            if route := generated_route(backend, self.fused(), small, layouts, batches):
                return route._replace(blocks_host=True)
        # A long, thin matrix has as many entries as one of a greater order.
        is_few = count <= tuning.MOST_SMALL_MATRICES
        is_long = is_few and max(map(math.prod, cores[: 1 + len(batches)])) > SAME_BITS_UP_TO**2
        if order <= SAME_BITS_UP_TO and not is_long:
            return None
        return self.lapack_program(backend, formula, layouts, batches)

    def lapack_program(
        self, backend: Backend, formula: Formula, layouts: Sequence[Layout], batches: ResultBatches
    ) -> Route | None:
        if not (formula.by_parts and extension.has_lapack_entries()):
            return None
        from .lapack.programs import program_route

        library = backend, self.lapack, self._pool_limit
        return program_route(*library, formula, layouts, batches, self._prefers_a_kernel)

    def _prefers_a_kernel(self, call: Call) -> bool:
        """Say whether a step's SIMD kernel saves more than the Python between the steps costs."""
        has_many_sides = call.routine in SUBSTITUTIONS and call.nrhs > LARGEST_FUSED_ORDER
        if has_many_sides or self._why_not(call, has_lapack=True):
            return False
        tiles = -(-call.count // _lanes(call.dtype, self.instruction_set))
        return tiles * tuning.pack_nanoseconds(call, call.nrhs) > tuning.PARTS_NANOSECONDS

    def fused(self) -> "FusedKernels":
        # It takes a while to import, and primitives do without it.
        from .fused.launch import FusedKernels

        return FusedKernels(self.instruction_set, self.thread_limit, self._pool)

    def _pool_limit(self) -> int:
        """A forked child would wait for ever on the threads of its parent's OpenMP pool."""
        return 1 if is_forked() else self.thread_limit()

    def _pool(self) -> int:
        """Return the `Pool` of native/threads.hpp. Without one, a kernel starts its own threads."""
        return 0 if is_forked() else next(iter(pool(self.lapack)), 0)

    @staticmethod
    def has_kernel(call: Call) -> bool:
        family = tuning.FAMILY_OF.get(call.routine)
        if not family or call.dtype not in ITEM_BYTES:
            return False
        fits = family.order(call) <= (family.unrivalled or tuning.LARGEST_ORDER)
        return fits and (call.routine not in ("lu_factor", "lu") or call.rows == call.columns)

    def _why_not(self, call: Call, has_lapack: bool, served: bool = False) -> str:
        if not self.has_kernel(call):
            return f"we have no kernel for {call.routine} at this size and dtype"
        if not call.strict and library_is_faster(call, self.instruction_set, has_lapack, served):
            return "the library's routine is faster at this size and batch"
        return ""

    def useful_threads(self, call: Call) -> int:
        panels, lanes = panel_count(call), _lanes(call.dtype, self.instruction_set)
        tiles = -(-call.count * panels // lanes)
        work = tiles * tuning.pack_nanoseconds(call, call.nrhs // panels)
        return tuning.useful_threads(work, tiles)


def library_is_faster(
    call: Call, instruction_set: str, has_lapack: bool, served: bool = False
) -> bool:
    family = tuning.FAMILY_OF[call.routine]
    if family.unrivalled and not (served or has_lapack):
        return False
    limit: int = getattr(family, instruction_set)[list(ITEM_BYTES).index(call.dtype)]
    if family is tuning.PRODUCT:
        axes = call.rows, call.nrhs, call.columns
        return max(axes) > tuning.LONGEST_PRODUCT_AXIS or math.prod(axes) > limit**3
    overhead = tuning.LIBRARY_NANOSECONDS
    # A kernel keeps more digits of a graded matrix's singular values, which is worth a little time.
    if has_lapack and call.routine != "svdvals":
        overhead = tuning.LAPACK_NANOSECONDS
    if call.routine in ("solve", *SUBSTITUTIONS) and call.distinct < call.count:
        overhead = tuning.PARTS_NANOSECONDS  # to fold the batch into columns
    if has_lapack and call.routine in SUBSTITUTIONS:
        limit = min(limit, tuning.substitution_limit(call))
    order, lanes = family.order(call), _lanes(call.dtype, instruction_set)
    tiles = -(-call.count // lanes)
    is_brief = tiles * tuning.pack_nanoseconds(call, call.nrhs) < overhead
    # A kernel's lead falls about as 1 / order, and lanes that idle or repeat a matrix use it up.
    return not is_brief and order > max(
        family.largest_lone, limit * call.distinct / (tiles * lanes)
    )


def _lanes(dtype: str, instruction_set: str) -> int:
    return extension.VECTOR_BYTES[instruction_set] // ITEM_BYTES[real_of(dtype)]
