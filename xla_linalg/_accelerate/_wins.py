"""Says from shapes alone whether a served call would be faster than the library's own.

A library's time for a small matrix is nearly proportional to its entries, plus a little for the
matrix itself. Ours is a fraction of that, plus a fixed cost. So each limit is on that sum over the
batch, here called its load.
"""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.ops.einsum import contraction
from xla_linalg_backends.core.types import Array, Shape

from ._limits import ENTRIES_OF_A_MATRIX, ON_CPU, ON_CUDA, Limits

LONE, SMALL, LARGE = "no batch axes", "too small a batch", "the matrices are too large"
_NEVER = "the library is as fast"

_OTHER_NAMES = {
    "einsum": "matmul",
    "inverse": "inv",
    "logdet": "slogdet",
    "lu_factor_ex": "lu_factor",
    "cho_factor": "cholesky",
}
_TABLES = [*ON_CPU.values(), ON_CUDA]
LONGEST_PRODUCT_AXIS = max(table["matmul"].order for table in _TABLES if "matmul" in table)


class _Switches:
    __slots__ = ("is_forced", "is_quick", "reports")

    def __init__(self) -> None:
        # Tests serve every size, and so do other projects' suites, in processes of their own.
        self.is_forced = os.environ.get("XLA_LINALG_SERVE_ALL") == "1"
        self.reports = False
        self.update()

    def update(self) -> None:
        self.is_quick = not (self.is_forced or self.reports)  # A small call needs no closer look.


SWITCHES = _Switches()


@contextmanager
def forced(is_forced: bool = True) -> Iterator[None]:
    """Serve calls of any size."""
    before, SWITCHES.is_forced = SWITCHES.is_forced, is_forced
    SWITCHES.update()
    try:
        yield
    finally:
        SWITCHES.is_forced = before
        SWITCHES.update()


def least_bytes(peer: str, name: str) -> int:
    """Return a size of the arguments below which a function of this name does not win.

    A name that is not ours may stand for any function.
    """
    tables = [ON_CPU[peer]] if peer in ON_CPU else []
    tables += [ON_CUDA] * (peer in ("torch", "cupy"))
    name = _OTHER_NAMES.get(name, name)
    rows = [table[name] for table in tables if name in table]
    rows = rows or [row for table in tables for row in table.values()]
    # Those of 2x2 float32 matrices, which have the fewest for their load.
    return int(16 * min(max(row.count, row.load / (4 + ENTRIES_OF_A_MATRIX)) for row in rows))


def device_type(x: Array) -> str:
    device = x.device
    return device if isinstance(device, str) else getattr(device, "type", "cuda")


def why_not(
    peer: str,
    backend: Backend,
    name: str,
    operands: Sequence[Any],
    arrays: Sequence[Array],
    options: Mapping[str, Any],
) -> str:
    """Return the reason that the library should run this call, or "" if we are the faster."""
    on_gpu = device_type(arrays[0]) == "cuda"
    limits = (ON_CUDA if on_gpu else ON_CPU[peer]).get("matmul" if name == "einsum" else name)
    is_entrywise = name.endswith("norm") and options.get("ord") not in (2, -2, "nuc")
    if limits is None or is_entrywise:
        return _NEVER
    limits = limits.for_call(backend.dtype_name(arrays[0].dtype), backend.is_watched(arrays))
    shapes = [tuple(x.shape) for x in arrays]
    if name == "einsum":
        return _of_contraction(limits, operands[0], shapes)
    if name == "matmul":
        return _of_product(limits, *shapes, takes_lone=not on_gpu)
    if name == "norm":
        shapes = [_with_axes_last(shapes[0], options.get("axis"))]
    *batch, rows, columns = (1, 1, *shapes[0])
    count = math.prod(batch)
    if count < limits.count and len(shapes[0]) < 3:
        return LONE
    # The right-hand sides take as much room as the matrix does.
    widths = [shape[-1] for shape in shapes[1:] if len(shape) > 1]
    if rows * max([columns, *widths]) > limits.order**2:
        return LARGE
    return _of_batch(limits, count, rows * columns)


def _of_batch(limits: Limits, count: int, entries: float) -> str:
    is_small = count < limits.count or count * (entries + ENTRIES_OF_A_MATRIX) < limits.load
    return SMALL if is_small else ""


def _with_axes_last(shape: Shape, axes: Any) -> Shape:
    if not isinstance(axes, Sequence) or len(axes) != 2:
        return (math.prod(shape),)  # It is the norm of vectors, or of a lone matrix.
    core = [size for axis, size in enumerate(shape) if {axis, axis - len(shape)} & {*axes}]
    return math.prod(shape) // math.prod(core), *core


def _of_product(limits: Limits, a: Shape, b: Shape, takes_lone: bool) -> str:
    ranks = sorted(map(len, (a, b)))
    if ranks[0] < (2 if takes_lone else 3) or ranks[1] < 3:
        return LONE
    pairs = zip(reversed((1,) * len(b) + a[:-2]), reversed((1,) * len(a) + b[:-2]), strict=False)
    return _of_products(limits, math.prod(map(max, pairs)), *a[-2:], b[-1])


def _of_products(limits: Limits, count: int, m: int, k: int, n: int) -> str:
    if max(m, k, n) > LONGEST_PRODUCT_AXIS or m * k * n > limits.order**3:
        return LARGE
    return _of_batch(limits, count, (m * k + k * n) / 2)


def _of_contraction(limits: Limits, subscripts: str, shapes: Sequence[Shape]) -> str:
    """It is made of products, and each must be worth a call."""
    products = contraction(subscripts, tuple(shapes)).products
    if not products:
        return _NEVER
    limits = limits._replace(load=2 * limits.load)  # Its views take as long as a launch.
    return max(_of_products(limits, *product) for product in products)
