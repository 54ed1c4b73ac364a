"""Products, and the triangular solves that are made of them."""

from collections.abc import Sequence
from typing import Any

from ..spec import ceil_div, power_of_two_from, rounded_up
from ..tuning import grid as tuning
from .matrices import ABSENT, Matrices
from .schedule import Schedule

LOWER, UPPER = 1, -1


def multiply(on: Schedule, c: Matrices, a: Matrices, b: Matrices) -> None:
    """If c has too few tiles for the GPU, each long sum is shared among several blocks."""
    if not c.rows * c.columns:
        return
    if not c.by_rows:
        c, a, b = c.transposed(), b.transposed(), a.transposed()
    tiles = tiling(on, c, a, b)["parts"] * on.call.count
    most_runs = tuning.RESIDENT_TILES * on.device.multiprocessors // tiles
    terms = rounded_up(max(tuning.LEAST_TERMS, ceil_div(a.columns, max(1, most_runs))), 32)
    runs = ceil_div(a.columns, terms)
    if runs < tuning.LEAST_RUNS:
        _product(on, (c, a, b), subtracts=False, triangle=0)
        return
    with on.temporaries():
        sums = on.allocate(runs * c.rows, c.columns)
        how = tiling(on, sums[: c.rows], a, b)
        how["parts"], how["constants"]["in_runs"] = how["parts"] * runs, True
        on.launch("product:Product", (sums[: c.rows], a, b), (0, 0, 0, terms), **how)
        on.launch("product:SumOfRuns", (c, sums), warps=4, parts=ceil_div(c.rows * c.columns, 128))


def subtract_product(
    on: Schedule, c: Matrices, a: Matrices, b: Matrices, triangle: int = 0
) -> None:
    """If c is a `LOWER` or an `UPPER` triangle, the rest of it stays as it is."""
    _product(on, (c, a, b), subtracts=True, triangle=triangle)


def subtract_product_from(
    on: Schedule, c: Matrices, d: Matrices, a: Matrices, b: Matrices, triangle: int
) -> None:
    """Set a triangle of c to that of d less a b. d must be aligned, and lie as c does."""
    _product(on, (c, a, b, d), subtracts=True, triangle=triangle)


def _product(on: Schedule, operands: Sequence[Matrices], subtracts: bool, triangle: int) -> None:
    c, a, b, *d = operands
    if not c.by_rows:
        c, b, a, *d = (x.transposed() for x in operands)
        triangle = -triangle
    if c.rows and c.columns:
        how = tiling(on, c, a, b)
        # A later product reads whole tiles of c, which may be larger than these.
        square = tuning.TILES.at(on.call, on.device)[0].rows if c not in d and d else 0
        numbers = subtracts, triangle, square or how["constants"]["rows"]
        on.launch("product:Product", (c, a, b, *d), numbers, **how)


def orthonormalize(on: Schedule, result: Matrices, v: Matrices, spare: Matrices) -> None:
    """All three are square, aligned and by rows: see kernels/grid/orthonormalization.hpp."""
    square = tuning.TILES.at(on.call, on.device)[0].rows
    for operands in (spare, v.adjoint(), v), (result, v, spare):
        how = tiling(on, *operands)
        on.launch("orthonormalization:Orthonormalization", operands, (square,), **how)


def tiling(on: Schedule, c: Matrices, a: Matrices, b: Matrices) -> dict[str, Any]:
    """Return how to launch a kernel that has a block for each tile of c: see grid/tile.hpp."""
    call, device = on.call, on.device
    for tile in tuning.TILES.at(call, device):
        sides = (tile.rows, a.by_rows), (tile.columns, not b.by_rows)
        shared_bytes = tile.stages * sum(
            rows * (tile.depth + 4) * c.item_bytes
            if by_rows
            else tile.depth * (rows * c.item_bytes + 32)
            for rows, by_rows in sides
        )
        parts = ceil_div(c.rows, tile.rows) * ceil_div(c.columns, tile.columns)
        fill = c.rows * c.columns / (parts * tile.rows * tile.columns)
        if (
            shared_bytes <= on.free_bytes
            and fill >= tuning.LEAST_FILL
            and parts * call.count >= device.multiprocessors
        ):
            break
    is_complex = call.dtype.startswith("complex")
    is_aligned = all(x.is_aligned for x in (a, b, c)) and c.columns % 2 == 0
    lengths = [x.columns if x.by_rows else x.rows for x in (a, b)]
    constants = {
        **tile._asdict(),
        "on_tensor_cores": tuning.uses_tensor_cores(device),
        "shared_bytes": shared_bytes,
        "avoids_spills": True,
        "aligned": is_aligned,
        "ragged": is_aligned and any(x * c.item_bytes % 16 for x in lengths),
        "in_runs": False,
        "a_by_rows": a.by_rows,
        "b_by_rows": b.by_rows,
        "a_conjugated": is_complex and a.conjugated,
        "b_conjugated": is_complex and b.conjugated,
    }
    warps = tile.warps_down * tile.warps_across
    return {"warps": warps, "parts": parts, "shared_bytes": shared_bytes, "constants": constants}


def halves(order: int) -> Sequence[slice]:
    """The first is a power of two, so that all the parts start on the edge of a tile."""
    middle = power_of_two_from(order) // 2
    return slice(None, middle), slice(middle, None)


def solve(
    on: Schedule,
    a: Matrices,
    x: Matrices,
    triangle: int = LOWER,
    unit: bool = False,
    inverses: Matrices = ABSENT,
    is_triangular: bool = False,
) -> None:
    """Solve in place with a triangle of a. `inverses` is a column that replaces its diagonal.

    `is_triangular` says that x is zero above the diagonal through its last entry, and so stays.
    """
    if not x.columns:
        return
    if a.rows <= tuning.TRIANGLE.at(on.call, on.device):
        order = slice(None, None, triangle)
        _substitute(on, a[order, order], x[order], unit, inverses[order])
        return
    first, second = halves(a.rows)[::triangle]
    columns = slice(x.columns - is_triangular * x[second].rows)
    solve(on, a[first, first], x[first, columns], triangle, unit, inverses[first], is_triangular)
    subtract_product(on, x[second, columns], a[second, first], x[first, columns])
    solve(on, a[second, second], x[second], triangle, unit, inverses[second], is_triangular)


def _substitute(on: Schedule, a: Matrices, x: Matrices, unit: bool, inverses: Matrices) -> None:
    width, warps = tuning.TRIANGLE.at(on.call, on.device), tuning.SUBSTITUTION_WARPS
    on.launch(
        "substitute:Substitute",
        (x, a, inverses),
        (unit,),
        warps=warps,
        parts=ceil_div(x.columns, 32 * warps),
        shared_bytes=width * width * x.item_bytes,
        constants={"width": width},
    )
