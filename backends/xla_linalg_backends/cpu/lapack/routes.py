"""The route of a primitive that no SIMD kernel takes.

In one call the extension copies and screens each matrix, runs LAPACK, checks the results and puts
them in C order. It declines a matrix that fails or needs care, which the portable code then gets.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...core.backend import Backend
from ...core.dtypes import DOUBLE_OF_SINGLE, ITEM_BYTES
from ...core.fallback.folding import folded
from ...core.fallback.grading import grading_threshold
from ...core.operation import Primitive
from ...core.ops.cholesky import CHOLESKY_INVERSE
from ...core.ops.exponential import MATRIX_EXP
from ...core.ops.least_squares.lstsq import LSTSQ
from ...core.ops.least_squares.pinv import PINV
from ...core.ops.lu.factors import LU
from ...core.ops.spectral.subset import EIGH_SUBSETS, EIGVALSH_SUBSETS
from ...core.plan.call import SAME_BITS_UP_TO, SUBSTITUTIONS, UPDATES, Call, variant_constants
from ...core.plan.operands import batched
from ...core.plan.runners import run_composite, run_routine
from ...core.shapes import Problem, broadcast
from ...core.types import Array, Layout, Outcome, Route, Runner
from .. import tuning
from .job import BYTES, OUT_OF_MEMORY, Job, bound, job_on
from .library import Lapack, addresses, has, pool

_SUBSETS = {
    "eigh_subset": EIGH_SUBSETS[0].portable,
    "eigvalsh_subset": EIGVALSH_SUBSETS[0].portable,
}
_PIVOTED = {"qr_pivoted": ("geqp3",), "ldl_factor": ("sytrf",), "ldl_solve": ("sytrs",)}
_ON_SCHUR_FORMS = ("sqrtm", "logm", "sylvester", "lyapunov", "stein")
# The routines that a LAPACK may lack, for each of ours that needs one.
_NEEDS = _PIVOTED | {"cholesky_inverse": ("potri",)} | dict.fromkeys(_SUBSETS, ("sytrd", "stein"))
_NEEDS |= dict.fromkeys(_ON_SCHUR_FORMS, ("gees", "complex_gemm"))
# The extension's routine for each of ours.
_ROUTINES = {
    **{
        name: name
        for name in ("matmul", "cholesky", "cholesky_inverse", "lu_factor", "pinv", "lstsq")
    },
    **{name: name for name in ("qr", "geqrf", "orgqr", "ormqr", "matrix_exp")},
    **{name: name for name in ("lu", *_PIVOTED, *UPDATES, *_ON_SCHUR_FORMS)},
    **dict.fromkeys((*SUBSTITUTIONS, "lu_inverse"), "sweeps"),
    **dict.fromkeys(("solve", "inv", "inv_slogdet"), "solve"),
    **dict.fromkeys(("det", "slogdet"), "det"),
    **dict.fromkeys(("lu_det", "lu_slogdet"), "lu_det"),
    **dict.fromkeys(("eigh", "eigvalsh"), "eigh"),
    **dict.fromkeys(_SUBSETS, "eigh_subset"),
    **dict.fromkeys(("svd", "svdvals"), "svd"),
    **dict.fromkeys(("eig", "eigvals"), "eig"),
}
# NumPy does not have these, or leaves them single.
_NEVER_WIDENED = (
    *("matmul", "matrix_exp", "lu_factor", "lu", "sweeps", "lu_det", "orgqr", "ormqr"),
    "cholesky_inverse",
    *_PIVOTED,
    *UPDATES,
    *_ON_SCHUR_FORMS,
)
_BY_PARTS = {x.name: x.portable for x in (LSTSQ, MATRIX_EXP, CHOLESKY_INVERSE)}  # with no kernel


def serves(lapack: Lapack, call: Call, layouts: Sequence[Layout]) -> bool:
    if call.routine in _ON_SCHUR_FORMS:  # Their composite has chosen them.
        return has(lapack, call.dtype, *_NEEDS[call.routine])
    return has_routine(lapack, call, layouts) and _suits(call)


def has_routine(lapack: Lapack, call: Call, layouts: Sequence[Layout]) -> bool:
    is_empty = any(0 in layout.shape for layout in layouts)
    if call.routine not in _ROUTINES or call.dtype not in ITEM_BYTES or is_empty:
        return False
    if call.routine == "matmul":
        adds_well = call.nrhs <= tuning.LONGEST_BLAS_SUM
    else:
        short, long = sorted((call.rows, call.columns))
        adds_well = long <= max(tuning.LONGEST_LAPACK_SUM, 16 * short)
    needs_none = _ROUTINES[call.routine] == "lu_det"
    return adds_well and (needs_none or has(lapack, call.dtype, *_NEEDS.get(call.routine, ())))


def _suits(call: Call) -> bool:
    if call.routine == "matmul":
        terms = call.rows * call.columns * call.nrhs
        return call.count * (terms + tuning.TERMS_OF_A_CALL) <= tuning.MOST_TERMS
    if call.routine == "lstsq" and (call.rows < call.columns or call.distinct < call.count):
        return False
    # A kernel loads a shared factor once. With full lanes, it is also quicker for many vectors.
    is_shared = call.routine in ("ldl_solve", *UPDATES) and call.distinct < call.count
    if is_shared or (call.routine in UPDATES and call.count >= 8 and call.nrhs >= 4):
        return call.columns > tuning.FAMILY_OF[call.routine].unrivalled
    if call.routine in _SUBSETS:  # In a batch, a SIMD kernel finds the whole sooner.
        least = tuning.LARGEST_ORDER if call.count > 2 else tuning.LARGEST_FUSED_ORDER
        return call.columns > least and call.nrhs <= call.columns // 8
    if call.routine in _BY_PARTS:
        is_long = call.rows > tuning.MOST_ROWS_IN_SIMD
        is_long |= call.rows * call.columns > tuning.MOST_ENTRIES_IN_SIMD
        return is_long or not is_many_small(call)
    return call.rows * call.columns > SAME_BITS_UP_TO**2


def is_many_small(call: Call) -> bool:
    is_small = min(call.rows, call.columns) <= SAME_BITS_UP_TO
    return is_small and call.count > tuning.MOST_SMALL_MATRICES


def threads_for(
    lapack: Lapack, limit: Callable[[], int], count: int, terms: int
) -> Callable[[], int] | None:
    """The threads share the matrices, unless these are so few and large that LAPACK's do.

    It is all of them or one, since OpenMP would end those that a smaller team leaves out.
    """
    if not pool(lapack) or count * terms < tuning.LEAST_SHARED_TERMS:
        return None
    if terms < tuning.LEAST_TERMS_FOR_LAPACKS_THREADS and count > 1:
        return limit
    return lambda: threads if (threads := limit()) <= count else 1


def amended(
    backend: Backend,
    marks: Array,
    arrays: Sequence[Array],
    core_ranks: Sequence[int],
    outputs: Sequence[Array | None],
    compute: Callable[[Sequence[Array]], Sequence[Array | None]],
) -> list[Array | None]:
    """Write the results for the marked matrices into the outputs. None stands for zeros."""
    xp, batch, found = backend.xp, marks.shape, []
    with backend.scope("cpu"):
        marks = xp.asarray(marks, device="cpu")
        selected = [
            x if x.ndim < rank else xp.broadcast_to(x, (*batch, *x.shape[x.ndim - rank :]))[marks]
            for x, rank in zip(map(backend.adopt, arrays), core_ranks, strict=True)
        ]
        for y, own in zip(outputs, compute(selected), strict=True):
            if y is None and own is not None:
                y = xp.zeros((*batch, *own.shape[1:]), dtype=own.dtype, device="cpu")
            if y is not None:
                y[marks] = 0 if own is None else own
            found.append(y)
    return found


@dataclass(frozen=True)
class Request:
    backend: Backend
    lapack: Lapack
    thread_limit: Callable[[], int]
    primitive: Primitive
    problem: Problem
    layouts: Sequence[Layout]
    call: Call

    def route(self, reason: str) -> Route:
        prepare = self._folding if self._shares_its_matrix() else self._runner
        return Route(f"lapack:{self.call.routine}", reason, True, prepare)

    def _shares_its_matrix(self) -> bool:
        if self.call.routine not in ("solve", *SUBSTITUTIONS):
            return False
        factors = zip(self.layouts[::2], (2, 1), strict=False)  # with any pivots
        batches = [x.distinct_shape(rank)[:-rank] for x, rank in factors]
        return math.prod(broadcast(batches, batches)) < self.call.count

    def _folding(self) -> Runner:
        backend, primitive, options = self.backend, self.primitive, self.call.options
        routine = partial(folded, backend, partial(backend.run, primitive, options=options))
        return partial(run_routine, backend, primitive, "cpu", self.problem, routine, ())

    def _job(self) -> Job:
        call, primitive, problem = self.call, self.primitive, self.problem
        routine, dtype, tolerance = _ROUTINES[call.routine], call.dtype, call.tolerance
        if self.lapack.widens and routine not in _NEVER_WIDENED:
            dtype = DOUBLE_OF_SINGLE.get(dtype, dtype)
        if routine.startswith("eigh"):
            tolerance = grading_threshold(call.columns, np.finfo(call.dtype).bits)
        outputs = [
            (math.prod(problem.sizes[axis] for axis in y.core) * BYTES[name], name in ITEM_BYTES)
            for y in primitive.outputs
            for name in [y.dtype(call.dtype)]
        ]
        extents, operands = batched(primitive, problem, self.layouts)
        return job_on(
            self.lapack,
            dtype,
            extents,
            operands,
            self.layouts,
            routine=routine.encode(),
            widens=dtype != call.dtype,
            count=call.count,
            complete=primitive.outputs[0].core == "mm",
            first=call.sizes.get("t", 0),
            wanted=call.nrhs,
            tolerance=tolerance,
            library=addresses(self.lapack, dtype) or (),
            output_count=len(outputs),
            outputs=tuple(outputs),
            **variant_constants(call),
        )

    def _terms(self, job: Job) -> int:
        """Estimate the multiply-adds of one matrix."""
        call = self.call
        is_linear = job.routine.decode() in ("matmul", "sweeps", "ldl_solve", *UPDATES)
        steps = call.nrhs if is_linear else call.columns
        return call.rows * call.columns * (8 + steps)

    def _threads(self, job: Job) -> Callable[[], int] | None:
        call = self.call
        entries = call.count * call.rows * call.columns * call.nrhs
        if job.routine == b"sweeps" and entries < tuning.LEAST_SHARED_ENTRIES:
            return None
        return threads_for(self.lapack, self.thread_limit, call.count, self._terms(job))

    def _runner(self) -> Runner:
        backend, problem, count, job = self.backend, self.problem, self.call.count, self._job()
        kinds = [(problem.shape(y.core), y.dtype(self.call.dtype)) for y in self.primitive.outputs]
        allocators = [backend.allocator(*kind, "cpu") for kind in kinds]
        has_scalars = backend.has_scalars and not all(shape for shape, _ in kinds)
        (entry, pack), pointer, threads = bound("lapack", job), backend.pointer, self._threads(job)
        may_select = count > 1 and self.primitive.can_fail

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            outputs, pointers = [], []
            for x in arrays:
                pointers.append(pointer(x))
            for allocate in allocators:
                outputs.append(y := allocate())
                pointers.append(pointer(y))
            marks = np.empty(count, bool) if may_select else None
            address = 0 if marks is None else _address(marks)
            status = entry(pack(threads() if threads else 1, address, *pointers))
            if status == OUT_OF_MEMORY:
                raise MemoryError(f"{self.primitive.name}: there is no memory for its workspace.")
            if status and (marks is None or marks.all()):
                del outputs, y
                return self._portably(arrays, with_codes)
            if status:
                return self._amended(arrays, with_codes, outputs, marks)
            return [*map(backend.finish, outputs)] if has_scalars else outputs, None

        return run

    def _portably(self, arrays: Sequence[Array], with_codes: bool) -> Outcome:
        backend, routine, options = self.backend, self.call.routine, self.call.options
        own = dict.fromkeys(_ON_SCHUR_FORMS, self.primitive.portable)
        if parts := (_BY_PARTS | _SUBSETS | own | {"lu": LU.portable}).get(routine):
            return run_composite(backend, parts, False, "cpu", options, arrays, with_codes)
        operation = (
            PINV if routine == "pinv" else self.primitive
        )  # Its `fused` one is only a kernel.
        return backend.without_kernels.planner.plan(operation, arrays, options).run(
            arrays, with_codes
        )

    def _amended(
        self, arrays: Sequence[Array], with_codes: bool, outputs: Sequence[Array], marks: Array
    ) -> Outcome:
        def compute(selected: Sequence[Array]) -> Sequence[Array | None]:
            results, codes = self._portably(selected, with_codes)
            return *results, codes

        marks, ranks = marks.reshape(self.problem.batch), [*map(len, self.primitive.cores)]
        *outputs, codes = amended(self.backend, marks, arrays, ranks, [*outputs, None], compute)
        return outputs, codes


def _address(marks: Array) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(marks))
