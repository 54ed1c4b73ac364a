"""The route of a composite or a backward rule on matrices that no SIMD program takes.

The extension runs all of its steps on one matrix after another. The branch behind a guard is traced
when a matrix first takes it. A matrix that the program declines is computed by parts.
"""

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ...core.backend import Backend
from ...core.formula import Formula, ResultBatches
from ...core.plan.call import Call, describe_call
from ...core.plan.operands import Operand, merge_axes
from ...core.shapes import broadcast
from ...core.types import Array, Layout, Outcome, Route, Runner, Shape, dense_strides
from ...fusion import graph as ir
from ...fusion.graph import Node
from .. import extension
from .job import Job
from .library import Lapack, pool
from .routes import Request, amended, has_routine, threads_for
from .speculation import Branch, Trace, Unsupported, traced
from .steps import DECLINED, Steps
from .views import DTYPES, MOST_ARRAYS

_MOST_BRANCHES = 32


class _Program:
    """It raises `Unsupported` if the usual branch is."""

    def __init__(
        self, backend: Backend, lapack: Lapack, formula: Formula, cores: Sequence[Layout]
    ) -> None:
        self.backend, self.lapack, self.formula, self._cores = backend, lapack, formula, cores
        self.calls: list[Call] = []
        usual = traced(backend, formula, cores, frozenset())
        self.outputs = _kinds(usual)
        if len(cores) + len(self.outputs) > MOST_ARRAYS:
            raise Unsupported("it has too many arrays")
        self.steps = Steps({frozenset(): usual}, cores, partial(self._job, self.calls))

    def grow(self, steps: Steps, branch: Branch) -> Steps:
        """Return these steps with one more branch. Another thread may still be running them."""
        job_for = partial(self._job, [])
        try:
            trace = traced(self.backend, self.formula, self._cores, branch)
            if _kinds(trace) != self.outputs or len(steps.traces) > _MOST_BRANCHES:
                raise Unsupported("it has other results, or too many branches")
            steps = Steps({**steps.traces, branch: trace}, self._cores, job_for)
        except Unsupported:
            steps = Steps({**steps.traces, branch: None}, self._cores, job_for)
        self.steps = steps
        return steps

    def _job(self, calls: list[Call], called: Node, layouts: list[Layout]) -> Job:
        (primitive, options), problem = called.params, ir.problem_of(called)
        calls.append(call := describe_call(primitive, problem, layouts[0], options))
        if call.strict or problem.batch or not has_routine(self.lapack, call, layouts):
            raise Unsupported(f"the extension has no routine for this {call.routine}")
        return Request(self.backend, self.lapack, int, primitive, problem, layouts, call)._job()


@lru_cache(512)
def _program(
    backend: Backend, lapack: Lapack, formula: Formula, cores: Sequence[Layout]
) -> _Program | None:
    try:
        return _Program(backend, lapack, formula, cores)
    except Unsupported:
        return None


def _kinds(trace: Trace) -> list[tuple[Shape, str] | None]:
    return [None if y is None else (y.shape, y.dtype) for y in trace.outputs]


def program_route(
    backend: Backend,
    lapack: Lapack,
    thread_limit: Callable[[], int],
    formula: Formula,
    layouts: Sequence[Layout],
    result_batches: ResultBatches,
    prefers_a_kernel: Callable[[Call], bool],
) -> Route | None:
    splits = [(x, len(x.shape) - rank) for x, rank in zip(layouts, formula.core_ranks, strict=True)]
    batches = [x.shape[:split] for x, split in splits]
    cores = tuple(
        x._replace(shape=x.shape[split:], strides=x.strides[split:], alignment=16)
        for x, split in splits
    )
    batch, first = broadcast(batches, batches), layouts[0]
    count = math.prod(batch)
    # The parts factor a matrix only once if the batch shares it.
    is_shared = any(own != batch and x.shape for own, x in zip(batches, cores, strict=True)) or (
        first.distinct_shape(formula.core_ranks[0]) != first.shape
    )
    is_plain = all(0 not in x.shape and x.addressable and not x.autocast for x in layouts)
    entries = max(math.prod(x.shape) for x in cores)
    if is_shared or not is_plain or any(x.dtype not in DTYPES for x in layouts):
        return None
    program = _program(backend, lapack, formula, cores)
    if not program:
        return None
    needs_a_sum = any(
        y and x != batch for y, x in zip(program.outputs, result_batches, strict=False)
    )
    calls = (replace(call, count=count, distinct=count) for call in program.calls)
    if needs_a_sum or any(map(prefers_a_kernel, calls)):
        return None
    threads = threads_for(lapack, thread_limit, count, entries * (8 + math.isqrt(entries)))
    prepare = partial(_runner, program, threads, threads and thread_limit, layouts, batch)
    return Route("lapack:program", "one call runs all of its steps on each matrix", True, prepare)


def _batch_words(
    lapack: Lapack, batch: Shape, layouts: Sequence[Layout], ranks: Sequence[int]
) -> bytes:
    """Return `Batch` of native/lapack/program.hpp."""
    operands = []
    for x, rank in zip(layouts, ranks, strict=True):
        own = zip(x.shape[: len(x.shape) - rank], x.strides, strict=False)
        strides = [stride * np.dtype(x.dtype).itemsize * (extent != 1) for extent, stride in own]
        operands.append(Operand((*[0] * (len(batch) - len(strides)), *strides), (), ()))
    extents, operands = merge_axes(batch, operands)
    axes = zip(extents, *(x.batch_strides for x in operands), strict=True)
    words = [math.prod(batch), len(operands), len(extents), *(x for axis in axes for x in axis)]
    return struct.pack(f"2P{len(words)}q", *(pool(lapack) or (0, 0)), *words)


def _runner(
    program: _Program,
    threads: Callable[[], int] | None,
    row_threads: Callable[[], int] | None,
    layouts: Sequence[Layout],
    batch: Shape,
) -> Runner:
    backend, formula = program.backend, program.formula
    kinds = [y and (batch + y[0], y[1]) for y in program.outputs]
    allocators = [kind and backend.allocator(*kind, "cpu") for kind in kinds]
    results = [Layout(y[0], dense_strides(y[0]), y[1], "cpu") for y in kinds if y]
    ranks = [*formula.core_ranks, *(len(y.shape) - len(batch) for y in results)]
    words = _batch_words(program.lapack, batch, [*layouts, *results], ranks)
    pack = struct.Struct(f"2q{1 + len(ranks)}P").pack
    entry, pointer = extension.lapack_entry("program"), backend.pointer
    entry.restype = ctypes.c_int64  # type: ignore[attr-defined]
    new_states, address = ctypes.c_int64 * math.prod(batch), ctypes.addressof
    has_scalars = backend.has_scalars and not all(y.shape for y in results)

    def by_parts(arrays: Sequence[Array]) -> Sequence[Array | None]:
        assert formula.by_parts
        return formula.by_parts(backend, arrays, *formula.options)

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        outputs, states = [], new_states()
        pointers = [address(states), *map(pointer, arrays)]
        for allocate in allocators:
            outputs.append(y := allocate and allocate())
            if allocate:
                pointers.append(pointer(y))
        sharing, steps = threads() if threads else 1, program.steps
        arguments = pack(sharing, row_threads() if row_threads and sharing == 1 else 1, *pointers)
        while (state := entry(steps.code, words, arguments)) > 0:
            steps = program.grow(steps, steps.missing[state - 1])
        if state == DECLINED:
            marks = np.asarray(states).reshape(batch) == DECLINED
            outputs = amended(backend, marks, arrays, formula.core_ranks, outputs, by_parts)
        if has_scalars:
            outputs = [None if y is None else backend.finish(y) for y in outputs]
        return outputs, None

    return run
