"""Runs any operation on stacked matrices: one task for a block of the batch gives all outputs."""

from collections.abc import Callable, Sequence
from functools import partial

import dask.array as da
import numpy as np

from ..core.errors import blamed_on
from ..core.errstate import state
from ..core.plan.tracing import summarize
from ..core.types import Array, Shape, Summary
from . import tasks
from .chunks import with_whole_cores
from .failures import raising
from .grid import Grid, aligned, batch_labels, own_labels
from .request import Request, layout


def outputs(request: Request) -> list[Array]:
    """Return the outputs. The mode of `errstate` is read now, and goes into the graph."""
    mode, on_gpu = state.get().mode, request.backend.name == "cupy"
    if mode == "nan" or not request.operation.can_fail or (mode == "auto" and on_gpu):
        return _picked(request, _done(request, tasks.ignoring_failures), _forms(request))
    done = _done(request, partial(tasks.noting_failures, finite_only=mode == "auto"))
    return _picked(request, raising(request, done, deferred=mode == "defer"), _forms(request))


def outputs_and_codes(request: Request) -> list[Array]:
    return _picked(request, _done(request, tasks.with_codes), [*_forms(request), ((), np.int32)])


def explain(request: Request) -> Summary:
    grid, backend = _grid(request), request.backend
    largest = [layout(backend, x, x.chunksize) for x in grid.operands]
    route = summarize(backend, request.operation, largest, request.options)
    reason = f"it adds a task to the graph for each block of whole matrices. There, {route.reason}"
    return Summary(f"dask:blocks of {route.name}", reason, False)


def _grid(request: Request) -> Grid:
    cores = list(zip(request.operands, request.problem.core_ranks, strict=True))
    with blamed_on(request.operation.name):
        operands = [with_whole_cores(x, rank) for x, rank in cores]
    labels = [
        batch_labels(x.ndim - rank) + own_labels(f"core{position}_", rank)
        for position, (x, rank) in enumerate(cores)
    ]
    return aligned(request._replace(operands=operands), labels)


def _done(request: Request, task: Callable[..., tasks.Done]) -> Array:
    """Return an array over the batch, whose blocks are not arrays but `Done`."""
    rank = len(request.problem.batch)
    return _grid(request).map(task, batch_labels(rank), np.empty((0,) * rank))


def _forms(request: Request) -> list[tuple[Shape, object]]:
    """Return each output's core shape and dtype, from a call on a batch of no matrices."""
    problem = request.problem
    # Even that call may make an identity. So small sizes, in the same order, stand for the real.
    sizes = sorted({0, 1, *problem.sizes.values()})
    shapes = []
    for x, rank in zip(request.operands, problem.core_ranks, strict=True):
        core = tuple(map(sizes.index, x.shape[x.ndim - rank :]))
        # One more axis would turn a vector into a matrix.
        shapes.append(core if problem.missing and x.ndim == rank == 1 else (0, *core))
    return [(tuple(sizes[i] for i in y.shape[1:]), y.dtype) for y in request.rehearsed(shapes)]


def _picked(request: Request, done: Array, forms: Sequence[tuple[Shape, object]]) -> list[Array]:
    batch, results = batch_labels(done.ndim), []
    for position, (core, dtype) in enumerate(forms):
        labels = own_labels("core", len(core))
        results.append(
            da.blockwise(
                _output,
                batch + labels,
                done,
                batch,
                token=f"{request.operation.name}-output",
                new_axes=dict(zip(labels, core, strict=True)),
                align_arrays=False,
                meta=request.meta(len(batch + labels), dtype),
                position=position,
            )
        )
    return results


def _output(done: tasks.Done, position: int) -> Array:
    return done.outputs[position]
