"""Says from shapes alone whether a served call would be faster than the library's own."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.dtypes import ITEM_BYTES
from xla_linalg_backends.core.ops.einsum import Contraction, contraction
from xla_linalg_backends.core.shapes import broadcast
from xla_linalg_backends.core.types import Array, Shape
from xla_linalg_backends.cpu.tuning import LONGEST_PRODUCT_AXIS as LONGEST_CPU_AXIS

from ._limits import (
    ENTRIES_OF_A_MATRIX,
    HAVE_FREE_SIGNS,
    LARGEST_ON_GPU,
    LEAST_TERMS_OF_A_PRODUCT,
    ON_CPU,
    ON_CUDA,
    Limits,
)

LONE, SMALL, LARGE = "no batch axes", "too small a batch", "the matrices are too large"
NEVER = "the library is as fast"

_OTHER_NAMES = {
    "einsum": "matmul",
    "bmm": "matmul",
    "inverse": "inv",
    "logdet": "slogdet",
    "lu_factor_ex": "lu_factor",
    "ldl_factor_ex": "ldl_factor",
    "ldl": "ldl_factor",
    "solve_banded": "solve_tridiagonal",
    "cho_factor": "cholesky",
    "cho_solve": "cholesky_solve",
    "expm": "matrix_exp",
    "pinverse": "pinv",
    "householder_product": "orgqr",
}
_SOLVES = ("solve", "solve_triangular")

# While there is one of these, each call gets a closer look. Tests serve every size, and so do
# other projects' suites, in processes of their own.
FORCED, REPORTING = "forced", "reporting"
SWITCHES = {FORCED} if os.environ.get("XLA_LINALG_SERVE_ALL") == "1" else set()


@contextmanager
def forced(is_forced: bool = True) -> Iterator[None]:
    """Serve calls of any size."""
    was_forced = FORCED in SWITCHES
    (SWITCHES.add if is_forced else SWITCHES.discard)(FORCED)
    try:
        yield
    finally:
        (SWITCHES.add if was_forced else SWITCHES.discard)(FORCED)


class Bounds(NamedTuple):
    """What the gate asks of a call's size: the entries of all its arrays, and more by matrix."""

    least_lone: int = 0  # if no array has batch axes
    least_batched: int = 0
    per_matrix: int = 0
    longest: int = sys.maxsize  # of the first array's last axis


def is_product(name: str) -> bool:
    return _OTHER_NAMES.get(name, name) == "matmul"


def bounds(peer: str, name: str) -> tuple[Bounds, Bounds]:
    """Return those of the library's usual device, and those of a GPU. An unknown name has none."""
    return _bounds(peer, name, peer == "cupy"), _bounds(peer, name, peer in ("torch", "cupy"))


@cache
def _bounds(peer: str, name: str, on_gpu: bool) -> Bounds:
    row = (ON_CUDA if on_gpu else ON_CPU[peer]).get(_OTHER_NAMES.get(name, name))
    if row is None:
        return Bounds()
    if is_product(name):
        least = int(max(row.load, 4 * row.matrices))
        if name == "einsum":  # Any of its axes may be the batch.
            return Bounds(least, least)
        return Bounds(sys.maxsize, least, longest=max(*row.orders, LONGEST_CPU_AXIS))
    least = int(max(row.load, row.matrices * (1 + ENTRIES_OF_A_MATRIX)))
    least_lone = sys.maxsize if row.matrices > 1 else 0
    if row.few.orders:
        least_of_few = max(row.few.matrices, 1) * row.few.orders[0] ** 2
        least = min(least, least_of_few)
        least_lone = least_lone if row.few.matrices > 1 else least_of_few
    return Bounds(least_lone, least, ENTRIES_OF_A_MATRIX)


def device_type(x: Array) -> str:
    """A tensor's `device.type` is slow."""
    if getattr(x, "is_cpu", False):
        return "cpu"
    device = x.device
    return device if isinstance(device, str) else getattr(device, "type", "cuda")


def largest_orders(peer: str, name: str) -> dict[str, int]:
    """Return, by type of device, the largest at which a function's vectors get our signs.

    On a GPU that covers all that an `errstate` can run without waiting, and costs little.
    """
    on_cpu = {"cpu": ON_CPU[peer][name].orders[0]} if peer in ON_CPU else {}
    return {"cuda": LARGEST_ON_GPU, **on_cpu}


def keeps_their_signs(peer: str, name: str, device: str, x: Array) -> bool:
    """Say whether a call finds vectors, of a matrix too large for us to serve in any batch."""
    if (name := name.removesuffix("_generalized")) not in HAVE_FREE_SIGNS:
        return False
    return bool(math.prod(x.shape[-2:]) > largest_orders(peer, name).get(device, 0) ** 2)


def why_not(
    peer: str,
    backend: Backend,
    name: str,
    operands: Sequence[Any],
    arrays: Sequence[Array],
    options: Mapping[str, Any],
) -> str:
    """Return the reason that the library should run this call, or "" if we are the faster."""
    reason = _by_shapes(peer, backend, name, operands, arrays, options)
    gate = _bounds(peer, name, device_type(arrays[0]) == "cuda")
    size = sum(math.prod(x.shape) + gate.per_matrix * math.prod(x.shape[:-2]) for x in arrays)
    # Operands that broadcast can be too small for the gate, which a report does without.
    return reason or SMALL * (size < gate.least_batched)


def _by_shapes(
    peer: str,
    backend: Backend,
    name: str,
    operands: Sequence[Any],
    arrays: Sequence[Array],
    options: Mapping[str, Any],
) -> str:
    on_gpu = device_type(arrays[0]) == "cuda"
    if on_gpu and name == "cond" and options.get("p") not in (None, 2, -2):
        name = "lu"  # The library inverts the batch, which is far quicker than its SVD.
    row = (ON_CUDA if on_gpu else ON_CPU[peer]).get("matmul" if name == "einsum" else name)
    is_entrywise = name == "matrix_norm" and options.get("ord") not in (2, -2, "nuc")
    if row is None or is_entrywise:
        return NEVER
    has_gradient, shapes = backend.is_watched(arrays), [tuple(x.shape) for x in arrays]
    dtype = backend.dtype_name(arrays[0].dtype)
    limits = row.limits(ITEM_BYTES[dtype], has_gradient)
    if name == "einsum":
        planned = contraction(operands[0], tuple(shapes))
        if peer == "numpy" and _beats_plain_loops(planned, len(shapes), "complex" in dtype):
            return ""
        limits = limits._replace(load=2 * limits.load)  # Its views take as long as a launch.
        reasons = [_of_product(limits, *pair, takes_lone=False) for pair in planned.products]
        return max(reasons, default=NEVER)
    if name == "matmul":
        return _of_product(
            limits, shapes[0], shapes[1], not (on_gpu or has_gradient), peer == "numpy"
        )
    *batch, rows, columns = (1, 1, *shapes[0])
    count = math.prod(batch)
    if name in _SOLVES and peer not in ("torch", "cupy"):  # These factor a shared matrix anew.
        count = _count_of(shapes[0], shapes[-1])
    # The right-hand sides take as much room as the matrix does.
    width = max([columns, *(shape[-1] for shape in shapes[1:] if len(shape) > 1)])
    few = row.few_with_gradient if has_gradient else row.few
    if few.wins(count, rows, width, dtype):
        return ""
    if count == 1 < limits.matrices and len(shapes[0]) < 3:
        return LONE
    if rows * width > limits.order**2:
        return SMALL if rows in few.orders and width in few.orders else LARGE
    return _of_batch(limits, count, rows * columns + ENTRIES_OF_A_MATRIX)


def _of_batch(limits: Limits, count: int, load: float) -> str:
    return SMALL if count < limits.matrices or count * load < limits.load else ""


def _of_product(
    limits: Limits, a: Shape, b: Shape, takes_lone: bool, calls_blas: bool = False
) -> str:
    """Against a lone matrix, a library may fold the batch into one large product.

    NumPy instead `calls_blas` for each matrix, which takes most of a tiny product's time.
    """
    counts = math.prod(a[:-2]), math.prod(b[:-2])
    if min(len(a), len(b)) < 2 or max(counts) == 1 or (min(counts) == 1 and not takes_lone):
        return LONE
    m, k, n = *a[-2:], b[-1]
    if max(m, k, n) > max(limits.order, LONGEST_CPU_AXIS) or m * k * n > limits.order**3:
        return LARGE
    if m * n == 1 or k == 1:
        return NEVER
    if calls_blas and min(m, n) > 1:
        return _of_batch(limits, _count_of(a, b), 8)
    if calls_blas:  # With 5000 vectors in float64 we gain 2.2 x at order 2, and lose at 12.
        return LARGE if m * k * n > limits.order**2 else _of_batch(limits, _count_of(a, b), 3)
    is_quick_for_them = min(m, n, counts[1]) == 1
    return _of_batch(limits, _count_of(a, b), m * n / (3 if is_quick_for_them else 1))


def _count_of(a: Shape, b: Shape) -> int:
    return math.prod(broadcast([a[:-2], b[:-2]], [a, b]))


def _beats_plain_loops(planned: Contraction, operands: int, is_complex: bool) -> bool:
    """NumPy's einsum is one nest of loops, which any true matrix product beats.

    So does a product with a vector, if it is complex. The loops need no memory, though, and are as
    fast as we are at the other steps.
    """

    def terms(narrowest: Callable[[int, int], int]) -> int:
        return sum(
            _count_of(a, b) * a[-2] * a[-1] * b[-1]
            for a, b in planned.products
            if min(a[-1], narrowest(a[-2], b[-1])) >= 3
        )

    entries = [*map(math.prod, planned.shapes)]
    largest_given = max(*entries[:operands], entries[-1])
    least = LEAST_TERMS_OF_A_PRODUCT * (operands - 1)
    wins = terms(min) >= max(least, 2 * largest_given) or (
        is_complex and terms(max) >= max(3 * least, largest_given)
    )
    return wins and max(entries) <= 4 * largest_given
