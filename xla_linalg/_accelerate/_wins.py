"""Says from shapes alone whether a served call would be faster than the library's own.

Up to an order of about 32, a library's time for a batch is nearly proportional to its entries, and
ours is a fraction of that plus a fixed cost. So each limit is a number of entries.
"""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.types import Array

LONE, SMALL = "no batch axes", "too small a batch"
_LARGE, _NEVER = "the matrices are too large", "the library is as fast"


class Limits(NamedTuple):
    entries: float  # the least, in the batch
    entries_with_gradient: float
    order: int  # the largest, in float32


_CPU_LEAST_BATCH = 8  # Fewer leave lanes of a SIMD register idle.

_LU = ("inv", "inv_ex", "solve", "solve_ex", "det", "slogdet", "lu_factor", "matrix_power", "cond")
_CHOLESKY = ("cholesky", "cholesky_ex")
_SUBSTITUTIONS = ("solve_triangular", "lu_solve", "cholesky_solve", "cholesky_inverse")
_QR = ("qr", "geqrf", "orgqr", "ormqr")
_HERMITIAN = ("eigh", "eigvalsh")
_SVD = ("svd", "svdvals", "pinv", "matrix_rank", "matrix_norm", "norm")
_EIG = ("eig", "eigvals")


def _table(*rows: tuple[Sequence[str], float, float, int]) -> dict[str, Limits]:
    return {name: Limits(*limits) for names, *limits in rows for name in names}  # type: ignore[arg-type]


_ON_CPU = _table(
    (_LU, 16000, 32000, 24),
    (_CHOLESKY, 16000, 32000, 24),
    (_SUBSTITUTIONS, 16000, 32000, 16),
    (_QR, 4000, 8000, 48),
    (_HERMITIAN, 1500, 4000, 48),
    (_SVD, 1000, 3000, 48),
    (_EIG, 1000, 3000, 48),
    (("lstsq",), 8000, 16000, 32),
    (("matrix_exp",), 36000, 36000, 16),
    (("matmul",), 8000, 32000, 8),
)
_ON_CUDA = _table(
    (_LU, 1e6, 2e6, 100),
    (_CHOLESKY, 1e6, 2e6, 64),
    (_SUBSTITUTIONS, 1e6, 2e6, 32),
    (_QR, 1e5, 1e5, 256),
    (_HERMITIAN, 1e5, 1e5, 100),
    (_SVD, 1e4, 1e4, 100),
    (_EIG, 100, 100, 100),
    (("matrix_exp",), 100, 100, 64),
    (("matmul",), 1e6, 2e6, 8),
)
LIMITS = {"numpy": _ON_CPU, "scipy.linalg": _ON_CPU, "torch": _ON_CPU, "cupy": _ON_CUDA}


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


def least_entries(peer: str, product: bool) -> int:
    """Return a size below which we never win, on any of the peer's devices."""
    tables = [LIMITS[peer], *[_ON_CUDA] * (peer == "torch")]
    rows = [row for table in tables for name, row in table.items() if (name == "matmul") == product]
    return int(min(row.entries for row in rows) / (4 if product else 1))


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
    a, on_gpu = arrays[0], device_type(arrays[0]) == "cuda"
    if a.ndim < 3:
        return LONE
    limits = (_ON_CUDA if on_gpu else LIMITS[peer]).get(name)
    if limits is None or (
        name in ("norm", "matrix_norm") and options.get("ord") not in (2, -2, "nuc")
    ):
        return _NEVER
    count, rows, columns = math.prod(a.shape[:-2]), *a.shape[-2:]
    order = max(rows, columns)
    if name == "matmul":
        if arrays[1].ndim < 3:
            return LONE
        order = max(order, arrays[1].shape[-1])
    if order > limits.order:
        return _LARGE
    least = limits.entries_with_gradient if backend.is_watched(arrays) else limits.entries
    return SMALL if count * rows * columns < least or count < _CPU_LEAST_BATCH else ""
