"""The route of a 2-norm over entries that are adjacent in memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...core.backend import Backend
from ...core.dtypes import ITEM_BYTES, real_of
from ...core.plan.operands import Operand, merge_axes
from ...core.types import Array, Axes, Layout, Outcome, Route, Runner, dense_strides
from .. import tuning
from .job import OUT_OF_MEMORY, bound, job_on
from .library import Lapack


def norm_route(
    backend: Backend,
    lapack: Lapack,
    thread_limit: Callable[[], int],
    layout: Layout,
    axes: Axes,
    keepdims: bool,
    least: float = 0.0,
) -> Route | None:
    """Given a `least` norm, there is no output unless all lie between that and its reciprocal."""
    reduced = [(layout.strides[axis], layout.shape[axis]) for axis in axes]
    spans = sorted((span for span in reduced if span[1] != 1), reverse=True)
    lengths = tuple(extent for _, extent in spans)
    is_dense = tuple(stride for stride, _ in spans) == dense_strides(lengths)
    if layout.dtype not in ITEM_BYTES or 0 in layout.shape or not is_dense:
        return None

    def prepare() -> Runner:
        others = [axis for axis in range(len(layout.shape)) if axis not in axes]
        batch = tuple(layout.shape[axis] for axis in others)
        dtype = real_of(layout.dtype)
        numbers = math.prod(lengths) * (1 if dtype == layout.dtype else 2)
        operand = Operand(tuple(layout.strides[axis] for axis in others), (1, numbers), (0, 1))
        count = math.prod(batch)
        extents, operands = merge_axes(batch, [operand])
        job = job_on(
            lapack, dtype, extents, operands, [layout], count=count, output_count=1, tolerance=least
        )
        kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(layout.shape))
        shape = kept if keepdims else batch
        allocate, pointer = backend.allocator(shape, dtype, "cpu"), backend.pointer
        is_scalar = backend.has_scalars and not shape
        entry, pack = bound("norms", job)
        is_shared = all(job.pool) and count * numbers >= tuning.LEAST_SHARED_ENTRIES

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            norms: Any = allocate()
            threads = thread_limit() if is_shared else 1
            if status := entry(pack(threads, 0, pointer(arrays[0]), pointer(norms))):
                if status == OUT_OF_MEMORY:
                    raise MemoryError("there is no memory for the workspace of a norm.")
                return (), None
            return (backend.finish(norms) if is_scalar else norms,), None

        return run

    return Route("cpu:norm", "one pass adds the squares of adjacent entries", True, prepare)
