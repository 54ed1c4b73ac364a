"""Matrix products: our kernel for small ones, and cuBLAS for the rest."""

import math
from collections.abc import Sequence

from ...core.dtypes import INTEGERS, Domain
from ...core.plan.call import Call
from ...core.types import Array, Outcome, Route
from ..device import Device
from ..launch_plan import chunk_bytes
from ..spec import Config, Fallback, Found, KernelSpec, Request, ceil_div, power_of_two_from
from ..tuning import warp as tuning
from .warp import SUMMARY, in_registers


def _configure(call: Call, device: Device) -> Config | None:
    m, k, n, item_bytes = call.rows, call.sizes["k"], call.columns, call.item_bytes
    if k > tuning.LARGEST or min(m, k, n) > tuning.PRODUCT_SHORTEST_AXIS.at(call, device):
        return None
    tile_bytes = tuning.PRODUCT_TILE_BYTES
    if m == k == n and item_bytes < 16:
        tile_bytes = tuning.SQUARE_TILE_BYTES.get(n * item_bytes, tile_bytes)
    fitting = tile_bytes / ((m + n) * k * item_bytes)
    matrices = min(256, power_of_two_from(math.floor(fitting) + 1) // 2 or 1)
    chunks = n * item_bytes // chunk_bytes(n, item_bytes)
    # Enough lanes down a column to store 128 bytes together, and to keep the warp busy.
    lanes_down = max(ceil_div(8, chunks), 32 // (chunks * matrices))
    rows = min(tuning.PRODUCT_ROWS_PER_LANE, ceil_div(m, lanes_down))
    return in_registers(call, max(1, 32 // matrices), max(1, matrices // 32), m=m, k=k, rows=rows)


def _by_cublas(request: Request, self: Fallback) -> Found:
    """Through the library's own call, unless a graph could not capture that."""
    call, backend, primitive, problem, layouts, vendor = request
    if backend.routines.blocks_host("matmul", call.dtype):
        return vendor.product(backend, primitive, problem, layouts)
    plain = all(x.shape[:-2] == problem.batch and 0 not in x.strides for x in layouts)
    if not plain or problem.missing or primitive.domain is Domain.EXACT or call.dtype in INTEGERS:
        return self.summary

    # The fallback's checks would take as long as the product, and this call needs none of them.
    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        return (backend.routines.matmul(*arrays),), None

    return Route(f"{backend.name}:matmul", self.summary, False, lambda: run)


CANDIDATES = [
    KernelSpec(
        name="Matmul",
        file="products",
        routines=("matmul",),
        summary=SUMMARY,
        tiled=(0, 1),
        largest=tuning.LARGEST,
        configure=_configure,
    ),
    Fallback(
        routines=("matmul",),
        summary="the library's product is as fast as any at this size and dtype",
        find=_by_cublas,
    ),
]
