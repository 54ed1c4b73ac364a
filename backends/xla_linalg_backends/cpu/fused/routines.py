"""Calls of the extension's matrix routines, on the slots of a tile."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ...core.operation import Primitive
from ...core.plan.call import SUBSTITUTIONS, Call, describe_call
from ...core.types import Layout, Shape, dense_strides
from ...fusion import graph as ir
from ...fusion.graph import Node
from ...fusion.part import lone_call
from ..job import Job, plan_job
from ..tuning import LARGEST_ORDER, pack_nanoseconds
from .elementwise import astype
from .native import Site
from .steps import Steps, Value, chosen, joined, moved_as


def routine_of(called: Node) -> str:
    """A composite has none."""
    operation = called.params[0]
    return operation.routine if isinstance(operation, Primitive) else ""


def describe(called: Node) -> Call:
    operation, options = called.params
    first = _layout(called.operands[0])
    return describe_call(operation, ir.problem_of(called), first, options)


def _layout(x: Node) -> Layout:
    return Layout(x.shape, dense_strides(x.shape), x.dtype, "cpu")


def run_routine(steps: Steps, called: Node, operands: Sequence[Value]) -> list[Value]:
    """Return the results of a call, and then its failure codes."""
    lone, ranks = lone_call(called), ir.problem_of(called).core_ranks
    primitive: Primitive = called.params[0]
    call = describe(lone)
    if call.routine in SUBSTITUTIONS and call.nrhs > LARGEST_ORDER:
        return _in_panels(steps, called, operands)
    job = plan_job(call, primitive, ir.problem_of(lone), [*map(_layout, lone.operands)])
    job.panel, job.panels = job.nrhs, 1
    operands = [
        (astype(steps, x, "int32") if "int" in x.dtype else x).broadcast(
            called.shape + x.shape[len(x.shape) - rank :]
        )
        for x, rank in zip(operands, ranks, strict=True)
    ]
    if (is_read := _triangle_read(call)) is not None:  # The rest need not be computed.
        operands[0] = chosen(is_read, operands[0], steps.constant(0, call.dtype))
    results = [steps.new(y.shape, y.dtype) for y in ir.results(called)]
    codes = write_call(
        steps, job, called.shape, operands, results, pack_nanoseconds(call, job.nrhs)
    )
    return [*results, codes]


def _in_panels(steps: Steps, called: Node, operands: Sequence[Value]) -> list[Value]:
    """A kernel has room for only so many right-hand sides."""
    (a, b, *others), columns, outcomes = called.operands, range(operands[1].shape[-1]), []
    for first in columns[::LARGEST_ORDER]:
        kept = slice(first, first + LARGEST_ORDER)
        panel = ir.slice_axis(b, b.ndim - 1, columns[kept])
        part = ir.call(called.params[0], [a, panel, *others], called.params[1])
        own = [operands[0], operands[1].at(..., kept), *operands[2:]]
        outcomes.append(run_routine(steps, part, own))
    return [joined([x for x, _ in outcomes], -1), outcomes[0][-1]]


def _triangle_read(call: Call) -> np.ndarray | None:
    lower = np.tri(call.columns, dtype=bool)
    if call.routine in ("cholesky", "cholesky_solve", "solve_triangular"):
        return lower.T if call.options[0] else lower
    return lower if call.routine in ("eigh", "eigvalsh", "ldl_factor", "ldl_solve") else None


def write_call(
    steps: Steps,
    job: Job,
    batch: Shape,
    operands: Sequence[Value],
    results: Sequence[Value],
    nanoseconds: float,
) -> Value:
    """The job is for one matrix in C order, and the time for one pack. Return the codes."""
    rows, codes, dtype = math.prod(batch), steps.new(batch, "int32"), operands[0].dtype
    sizes = [x.labels.size // rows for x in (*results, codes, *operands)]
    starts = [0, *accumulate(sizes)]
    job.count, job.batch_rank = 2**31, 1  # No lane lies beyond the batch.
    for operand, size in zip(job.operands, sizes[len(results) + 1 :], strict=False):
        operand.batch_strides[0] = size

    def integers(values: Sequence[Value]) -> tuple[int, int]:
        found = ((k, x.labels.size // rows) for k, x in enumerate(values) if "int" in x.dtype)
        return next(found, (2, 0))

    site = Site(
        job,
        tuple(starts[len(results) + 1 : -1]),
        tuple(starts[: len(results)]),
        starts[len(results)],
        integers(operands),
        integers(results),
    )
    nanoseconds *= 2 if moved_as(dtype) == "float32" else 4
    details = {"site": site, "nanoseconds": nanoseconds}
    if job.routine == b"prepared_factors":  # It reads all of its matrix before it writes.
        details["overwrites"] = (0,)
    steps.write("call", dtype, rows, [*results, codes], operands, **details)
    return codes
