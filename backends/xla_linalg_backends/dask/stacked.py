"""Runs any operation on stacked matrices: one task for a block of the batch gives all outputs."""

from collections.abc import Callable, Sequence
from functools import partial

import dask.array as da
import numpy as np

from ..core.errors import blamed_on
from ..core.errstate import state
from ..core.plan.tracing import summarize
from ..core.types import Array, Summary
from ..fusion.graph import Node, constant
from . import tasks
from .chunks import with_whole_cores
from .failures import raising
from .grid import Grid, aligned, batch_labels, own_labels
from .request import Request, layout


def outputs(request: Request) -> list[Array]:
    """Return the outputs. The mode of `errstate` is read now, and goes into the graph."""
    mode, on_gpu = state.get().mode, request.backend.name == "cupy"
    if mode == "nan" or not request.operation.can_fail or (mode == "auto" and on_gpu):
        return _unpacked(request, _mapped(request, tasks.ignoring_failures), _cores(request))
    blocks = _mapped(request, partial(tasks.noting_failures, finite_only=mode == "auto"))
    return _unpacked(request, raising(request, blocks, deferred=mode == "defer"), _cores(request))


def outputs_and_codes(request: Request) -> list[Array]:
    cores = [*_cores(request), constant(0, "int32")]
    return _unpacked(request, _mapped(request, tasks.with_codes), cores)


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


def _mapped(request: Request, task: Callable[..., tasks.BlockResult]) -> Array:
    """Return an array over the batch, whose blocks are not arrays but `BlockResult`."""
    rank = len(request.problem.batch)
    return _grid(request).map(task, batch_labels(rank), np.zeros((0,) * rank))


def _cores(request: Request) -> Sequence[Node]:
    """Return the outputs of the call on one matrix."""
    operands = zip(request.operands, request.problem.core_ranks, strict=True)
    return request.traced([x.shape[x.ndim - rank :] for x, rank in operands])


def _unpacked(request: Request, blocks: Array, cores: Sequence[Node]) -> list[Array]:
    batch, results = batch_labels(blocks.ndim), []
    for position, core in enumerate(cores):
        labels = own_labels("core", core.ndim)
        results.append(
            da.blockwise(
                _output,
                batch + labels,
                blocks,
                batch,
                token=f"{request.operation.name}-output",
                new_axes=dict(zip(labels, core.shape, strict=True)),
                align_arrays=False,
                meta=request.meta(len(batch + labels), core.dtype),
                position=position,
            )
        )
    return results


def _output(block: tasks.BlockResult, position: int) -> Array:
    return block.outputs[position]
