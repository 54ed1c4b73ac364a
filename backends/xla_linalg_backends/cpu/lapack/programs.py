"""The route of a composite or a backward rule on matrices that no SIMD program takes.

The extension runs all of its steps on one matrix after another. A matrix that fails a guard goes on
to a program that was traced for it, and one that no program finishes is computed by parts.
"""

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core.backend import Backend
from ...core.formula import Formula, ResultBatches
from ...core.plan.call import Call, describe_call
from ...core.plan.operands import Operand, merge_axes
from ...core.shapes import broadcast
from ...core.types import Array, Layout, Outcome, Route, Runner, Shape, dense_strides
from ...fusion import graph as ir
from ...fusion.graph import Node
from .. import extension, tuning
from .job import Job
from .library import Lapack, pool
from .routes import Request, amended, has_routine, threads_for
from .speculation import Unsupported, traced
from .steps import Steps
from .views import MOST_ARRAYS

_DECLINED = -1  # `State` of native/lapack/program.hpp
_EXITS = 64  # A program has fewer guards. Each is a digit, to this base, in the next one's number.
_MOST_FAILED_GUARDS = 6


class _Program(NamedTuple):
    steps: Steps
    failed: frozenset[Node]  # the guards that lead to it
    guards: Sequence[Node]
    outputs: Sequence[tuple[Shape, str] | None]
    calls: Sequence[Call]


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
    if is_shared or not is_plain or entries > tuning.MOST_PROGRAM_ENTRIES:
        return None

    def program(number: int) -> _Program | None:
        return _program(backend, lapack, formula, cores, number)

    root = program(0)
    if root is None or any(
        y and own != batch for y, own in zip(root.outputs, result_batches, strict=False)
    ):
        return None
    if any(prefers_a_kernel(replace(x, count=count, distinct=count)) for x in root.calls):
        return None

    def prepare() -> Runner:
        assert root
        threads = threads_for(lapack, thread_limit, count, entries * (8 + math.isqrt(entries)))
        return _runner(backend, lapack, threads, formula, layouts, batch, root, program)

    return Route("lapack:program", "one call runs all of its steps on each matrix", True, prepare)


@lru_cache(512)
def _program(
    backend: Backend, lapack: Lapack, formula: Formula, cores: Sequence[Layout], number: int
) -> _Program | None:
    parent, failed = None, frozenset[Node]()
    if number:
        parent = _program(backend, lapack, formula, cores, number // _EXITS)
        assert parent
        failed = parent.failed | {parent.guards[number % _EXITS - 1]}
    calls = []

    def job_for(called: Node, layouts: list[Layout]) -> Job:
        (primitive, options), problem = called.params, ir.problem_of(called)
        calls.append(call := describe_call(primitive, problem, layouts[0], options))
        if call.strict or problem.batch or not has_routine(lapack, call, layouts):
            raise Unsupported(f"the extension has no routine for this {call.routine}")
        return Request(backend, lapack, int, primitive, problem, layouts, call)._job()

    try:
        trace = traced(backend, formula, cores, failed)
        steps = Steps(trace, cores, job_for)
    except Unsupported:
        return None
    guards = [x for x in trace.tests if x.kind != "call"]
    outputs = [y and (y.shape, y.dtype) for y in trace.outputs]
    fits = len(guards) < _EXITS and len(cores) + len(outputs) <= MOST_ARRAYS
    if not fits or len(failed) > _MOST_FAILED_GUARDS or (parent and parent.outputs != outputs):
        return None
    return _Program(steps, failed, guards, outputs, calls)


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
    backend: Backend,
    lapack: Lapack,
    threads: Callable[[], int] | None,
    formula: Formula,
    layouts: Sequence[Layout],
    batch: Shape,
    root: _Program,
    program: Callable[[int], _Program | None],
) -> Runner:
    kinds = [y and (batch + y[0], y[1]) for y in root.outputs]
    allocators = [kind and backend.allocator(*kind, "cpu") for kind in kinds]
    results = [Layout(y[0], dense_strides(y[0]), y[1], "cpu") for y in kinds if y]
    ranks = [*formula.core_ranks, *(len(y.shape) - len(batch) for y in results)]
    words = _batch_words(lapack, batch, [*layouts, *results], ranks)
    pack = struct.Struct(f"2q{1 + len(ranks)}P").pack
    entry, pointer, first = extension.lapack_entry("program"), backend.pointer, root.steps
    entry.restype = ctypes.c_int64  # type: ignore[attr-defined]
    new_states, address = ctypes.c_int64 * math.prod(batch), ctypes.addressof
    has_scalars = not all(y.shape for y in results)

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
        count = threads() if threads else 1
        state = entry(first.code, words, pack(count, 0, *pointers))
        while state > 0:
            if other := program(state):
                state = entry(other.steps.code, words, pack(count, state, *pointers))
            else:
                known = np.asarray(states)
                known[known == state] = _DECLINED
                state = int(known.max())
        if state == _DECLINED:
            marks = np.asarray(states).reshape(batch) == _DECLINED
            outputs = amended(backend, marks, arrays, formula.core_ranks, outputs, by_parts)
        if has_scalars:
            outputs = [None if y is None else backend.finish(y) for y in outputs]
        return outputs, None

    return run
