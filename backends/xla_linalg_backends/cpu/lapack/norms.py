"""The route of a 2-norm over adjacent entries, or down the columns of matrices."""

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
    step = spans[-1][0] if spans else 1
    is_even = [stride for stride, _ in spans] == [step * x for x in dense_strides(lengths)]
    if layout.dtype not in ITEM_BYTES or 0 in layout.shape or not is_even:
        return None
    others = [axis for axis in range(len(layout.shape)) if axis not in axes]
    batch = tuple(layout.shape[axis] for axis in others)
    count, dtype, length = math.prod(batch), real_of(layout.dtype), math.prod(lengths)
    parts = 1 if dtype == layout.dtype else 2
    vector = Operand(tuple(layout.strides[axis] for axis in others), (1, length * parts), (0, 1))
    extents, (operand,) = merge_axes(batch, [vector])
    if step != 1:
        if operand.batch_strides[-1] != 1:
            return None
        columns = (length, extents[-1] * parts), (step * parts, 1)
        extents, operand = (1, *extents[:-1]), Operand((0, *operand.batch_strides[:-1]), *columns)

    def prepare() -> Runner:
        fields = {"count": count, "output_count": 1, "tolerance": least}
        job = job_on(lapack, layout.dtype, extents, [operand], [layout], **fields)
        kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(layout.shape))
        shape = kept if keepdims else batch
        allocate, pointer = backend.allocator(shape, dtype, "cpu"), backend.pointer
        is_scalar = backend.has_scalars and not shape
        entry, pack = bound("norms", job)
        is_shared = all(job.pool) and count * length * parts >= tuning.LEAST_SHARED_ENTRIES

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            norms: Any = allocate()
            threads = thread_limit() if is_shared else 1
            if status := entry(pack(threads, 0, pointer(arrays[0]), pointer(norms))):
                if status == OUT_OF_MEMORY:
                    raise MemoryError("there is no memory for the workspace of a norm.")
                return (), None
            return (backend.finish(norms) if is_scalar else norms,), None

        return run

    return Route("cpu:norm", "one pass adds the squares", True, prepare)
