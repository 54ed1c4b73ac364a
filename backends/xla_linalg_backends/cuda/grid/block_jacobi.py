"""The second solution of a graded Hermitian matrix: see kernels/grid/block_jacobi.hpp."""

from ..spec import ceil_div
from ..tuning import grid_spectral as tuning
from ..tuning.grid import uses_tensor_cores
from .matrices import ABSENT, Matrices
from .schedule import Schedule


def solve_graded(
    on: Schedule,
    notes: Matrices,
    origins: Matrices,
    scales: Matrices,
    values: Matrices,
    vectors: Matrices,
) -> None:
    """The values and the vectors, which may be absent, hold those of the sorted matrix."""
    (given,), n = on.inputs, on.call.columns

    def square_bytes(order: int) -> int:
        return 3 * order * (order + 4) * on.call.item_bytes

    order = next(x for x in tuning.JACOBI_ORDERS if square_bytes(x) <= on.free_bytes)
    pairs = ceil_div(2 * n, order) // 2 + 1
    a, v = on.allocate(n, n), on.allocate(n, n) if vectors.rows else ABSENT
    rotations, marks = on.allocate(pairs * order, order), on.allocate(1, pairs, "int32")
    blocks = min(on.most_cooperating, pairs**2)
    on.launch(
        "block_jacobi:BlockJacobi",
        (given, notes, origins, scales, values, vectors, on.codes, a, v, rotations, marks),
        (vectors in on.outputs,),
        warps=(order // 16) ** 2,
        parts=blocks,
        shared_bytes=max(square_bytes(order), 12 * n + 32),  # or a value and an index for each row
        constants={
            "order": order,
            "on_tensor_cores": uses_tensor_cores(on.device),
            "avoids_spills": True,
        },
        cooperative=blocks > 1,
    )
