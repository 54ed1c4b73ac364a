"""Checks a call's shapes and dtypes at once, and infers those of its results."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import dask.array as da

from .. import registry
from ..core.backend import Backend
from ..core.errors import blamed_on
from ..core.operation import Operation
from ..core.plan.tracing import trace
from ..core.shapes import Problem
from ..core.types import Array, Layout, Options, Shape
from ..fusion.graph import Node

ADVICE_FOR_UNKNOWN = "Call compute_chunk_sizes first."


class _Unknown(int):
    """A size that a shape rule takes for 1, so that it broadcasts, and shows as Dask does."""

    def __repr__(self) -> str:
        return "nan"


class Request(NamedTuple):
    """A valid call."""

    operation: Operation
    operands: Sequence[Array]  # Dask arrays, and perhaps some of the kind that their blocks are
    options: Options
    problem: Problem
    backend: Backend  # of the blocks

    def traced(self, shapes: Sequence[Shape]) -> Sequence[Node]:
        """Return the outputs' shapes and dtypes, for operands of these shapes."""
        layouts = list(map(partial(layout, self.backend), self.operands, shapes))
        return trace(self.backend, self.operation, layouts, self.options).outputs

    def meta(self, rank: int, dtype: object) -> Array:
        """Return the sample of a result's blocks that Dask asks for."""
        return self.backend.xp.zeros((0,) * rank, dtype=dtype)


def checked(operation: Operation, operands: Sequence[Array], options: Options) -> Request:
    with blamed_on(operation.name):
        backend = backend_of_blocks(operands)
        layouts = [layout(backend, x, x.shape) for x in operands]
    try:
        problem, _, _ = backend.planner.check(operation, layouts, options)
    except ValueError as error:
        if any(is_unknown(x.shape) for x in operands):
            raise ValueError(f"{error} Some sizes are unknown. {ADVICE_FOR_UNKNOWN}") from None
        raise
    return Request(operation, operands, options, problem, backend)


def is_unknown(sizes: Sequence[float]) -> bool:
    return any(map(math.isnan, sizes))


def layout(backend: Backend, x: Array, shape: Shape) -> Layout:
    """Describe a dense array of this shape that is otherwise like the blocks of `x`."""
    sample = backend.describe(_sample(x))
    sizes = tuple(_Unknown(1) if math.isnan(size) else int(size) for size in shape)
    return sample.as_dense(sizes, sample.dtype)


def widened(x: Array) -> Array:
    """Let a sum over blocks in half precision be rounded once, at the end."""
    return x.astype("float32") if x.dtype.name == "float16" else x


def _sample(x: Array) -> Array:
    return x._meta if isinstance(x, da.Array) else x


def backend_of_blocks(operands: Sequence[Array]) -> Backend:
    backends = {}
    for sample in map(_sample, operands):
        backend = registry.find(type(sample))
        if backend is None or backend.name not in registry.DASK_BLOCKS:
            raise TypeError(
                f"needs NumPy or CuPy blocks, but got {registry.class_name(sample)}. "
                "Convert them with map_blocks."
            )
        backends[backend.name] = backend
    if len(backends) > 1:
        raise TypeError(f"needs blocks of one library, but got {' and '.join(backends)}.")
    return next(iter(backends.values()))
