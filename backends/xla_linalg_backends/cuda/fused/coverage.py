"""Which nodes a generated kernel can run. Their shapes are those of one problem."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...core.dtypes import ITEM_BYTES
from ...core.operation import Composite, Primitive
from ...core.plan.call import ITERATIONS, TRIANGULAR, UPDATES, Call
from ...fusion.graph import ORDERED, Node, problem_of
from ...fusion.whole_calls import is_one_routine
from ..spec import ceil_div, power_of_two_from
from ..tuning import eig, exponential, lanes_for, spectral, warp
from ..tuning import fused as tuning
from ..tuning.in_memory import LANES, TRIDIAGONAL_LANES
from . import block_entries, direct, in_memory, iterative, schur
from .values import TYPES, Value, is_complex, item_bytes


class Routine(NamedTuple):
    write: Callable[..., Sequence[Value]]
    header: str
    lanes: Callable[[Call], int]  # the fewest that can run a call, or 0 if none can
    on_factors: bool = False  # It takes the `direct.Factors` of its first operand, in its place.


def _longer(call: Call) -> int:
    return max(call.rows, call.columns)


def _direct(table: warp.Tuning) -> Callable[[Call], int]:
    def lanes(call: Call) -> int:
        fits = _longer(call) <= warp.LARGEST
        return fits * lanes_for(_longer(call), getattr(table.lanes, call.dtype))

    return lanes


def _square(call: Call) -> int:
    return (call.rows == call.columns) * _direct(warp.DET)(call)


def _spectral(call: Call) -> int:
    limits = getattr(spectral.LANES[call.routine], call.dtype)
    return lanes_for(_longer(call), limits) if _longer(call) <= limits[-1] else 0


def _lstsq(call: Call) -> int:
    widest = getattr(spectral.LANES["svd"], call.dtype)[1]
    fits = call.columns <= min(call.rows, widest) and call.nrhs <= spectral.LSTSQ_NRHS_IN_REGISTERS
    return int(fits and call.rows <= warp.LARGEST)


def _spectral_in_memory(call: Call) -> int:
    shorter, longer = sorted((call.rows, call.columns))
    limits = getattr(spectral.SHARED_LANES, call.dtype)
    return (shorter <= tuning.LARGEST_IN_MEMORY) * lanes_for(
        max(shorter, longer // 4), (0, 0, 0, *limits)
    )


def _eig(call: Call) -> int:
    return (call.columns <= warp.LARGEST) * lanes_for(call.columns, getattr(eig.LANES, call.dtype))


def _triangular(call: Call) -> int:
    return int(_longer(call) <= eig.LARGEST_GENERATED_TRIANGULAR)


def _iterated(call: Call) -> int:
    return int(_longer(call) <= eig.LARGEST_ITERATED)


def _exponential(call: Call) -> int:
    n, largest = call.columns, getattr(exponential.LARGEST_IN_REGISTERS, call.dtype)
    is_small = n * n * call.item_bytes <= exponential.ONE_LANE_BYTES
    return 0 if n > largest else 1 if is_small else power_of_two_from(n) // 2


def _frechet(call: Call) -> int:
    n, most = call.columns, tuning.FRECHET_BYTES_PER_LANE
    fitting = (x for x in (1, 2, 4, 8, 16) if ceil_div(n, x) * n * call.item_bytes <= most)
    return next(fitting, 0)


def _whole_warp(call: Call) -> int:
    return 32 * (call.columns <= tuning.LARGEST_IN_MEMORY)


def _by_columns(limits: Sequence[int]) -> Callable[[Call], int]:
    return lambda call: (_longer(call) <= warp.LARGEST) * lanes_for(_longer(call), limits)


_DIRECT, _FRECHET = "fused/direct.hpp", "fused/exponential.hpp"
# By `Primitive.routine`. A product is an expression, and needs no entry.
_IN_REGISTERS = {
    **{
        name: Routine(getattr(direct, name), _DIRECT, _square, on_factors=True)
        for name in ("lu_factor", "solve", "inv", "det", "slogdet", "inv_slogdet")
    },
    **{
        name: Routine(getattr(direct, name), _DIRECT, _square)
        for name in ("lu_solve", "lu_inverse", "lu_det", "solve_triangular", "cholesky_solve")
    },
    "lu_slogdet": Routine(direct.lu_det, _DIRECT, _square),
    "cholesky": Routine(direct.cholesky, _DIRECT, _direct(warp.CHOLESKY)),
    "qr": Routine(direct.qr, _DIRECT, _direct(warp.QR)),
    "geqrf": Routine(direct.qr, _DIRECT, _direct(warp.QR)),
    "orgqr": Routine(direct.orgqr, _DIRECT, _direct(warp.QR)),
    "ormqr": Routine(direct.ormqr, _DIRECT, _direct(warp.QR)),
    "eigh": Routine(iterative.eigh, "thread_warp/eigh.hpp", _spectral),
    "eigvalsh": Routine(iterative.eigh, "thread_warp/eigh.hpp", _spectral),
    "svd": Routine(iterative.svd, "thread_warp/svd.hpp", _spectral),
    "svdvals": Routine(iterative.svd, "thread_warp/svd.hpp", _spectral),
    "lstsq": Routine(iterative.lstsq, "fused/lstsq.hpp", _lstsq),
    "eig": Routine(iterative.eig, "fused/eig.hpp", _eig),
    "eigvals": Routine(iterative.eig, "fused/eig.hpp", _eig),
    "schur": Routine(schur.schur, "fused/eig.hpp", _eig),
    **dict.fromkeys(TRIANGULAR, Routine(schur.triangular, "fused/triangular.hpp", _triangular)),
    **dict.fromkeys(ITERATIONS, Routine(schur.iterate, "fused/iterate.hpp", _iterated)),
    "matrix_exp": Routine(iterative.matrix_exp, "thread_warp/exponential.hpp", _exponential),
    "matrix_exp_frechet": Routine(iterative.matrix_exp_frechet, _FRECHET, _frechet),
}
_BLOCK, _COLUMNS = "fused/block_entry.hpp", "fused/in_memory.hpp"
_IN_MEMORY = {
    "triangular_log_along": Routine(schur.log_along, "fused/triangular.hpp", _whole_warp),
    **{
        name: Routine(getattr(in_memory, name), _COLUMNS, _by_columns(LANES))
        for name in ("ldl_factor", "ldl_solve", "qr_pivoted")
    },
    **dict.fromkeys(UPDATES, Routine(in_memory.cholesky_update, _COLUMNS, _by_columns(LANES))),
    "solve_tridiagonal": Routine(
        in_memory.solve_tridiagonal, _COLUMNS, _by_columns(TRIDIAGONAL_LANES)
    ),
    **dict.fromkeys(
        ("eigh", "eigvalsh", "svd", "svdvals", "lstsq", "lstsq_factors"),
        Routine(block_entries.spectral, _BLOCK, _spectral_in_memory),
    ),
    "matrix_exp": Routine(block_entries.matrix_exp, _BLOCK, _whole_warp),
    "matrix_exp_frechet": Routine(block_entries.matrix_exp_frechet, _FRECHET, _whole_warp),
}


def routine_for(call: Call) -> Routine | None:
    found = (table[call.routine] for table in (_IN_REGISTERS, _IN_MEMORY) if call.routine in table)
    return next((routine for routine in found if routine.lanes(call)), None)


def routine_name(called: Node) -> str:
    operation = called.params[0]
    if isinstance(operation, Composite) and is_one_routine(operation, problem_of(called)):
        return operation.fused.routine if operation.fused else operation.name
    return operation.routine if isinstance(operation, Primitive) else ""


def describe(called: Node) -> Call:
    (operation, options), sizes = called.params, problem_of(called).sizes
    square = max((sizes[y.core[0]] for y in operation.outputs if y.core in ("mm", "nn")), default=0)
    return Call(routine_name(called), called.dtype, options, sizes, sizes.get("k", 0), 1, 1, square)


def why_not(node: Node) -> str:
    """Return why no generated kernel can run a node, or nothing if one can."""
    for x in (node, *node.operands):
        if x.dtype not in TYPES:
            return f"generated kernels do not compute in {x.dtype}"
        if 0 in x.shape:
            return "an array has no entries"
        if math.prod(x.shape) * item_bytes(x.dtype) > tuning.LARGEST_VALUE_BYTES:
            return f"an array of shape {x.shape} for each problem is too large for a warp"
    if node.name in ORDERED and is_complex(node.operands[0].dtype):
        return f"generated kernels have no {node.name} of complex numbers"
    if node.kind in ("scan", "sort") and node.shape[node.params[0]] > tuning.LONGEST_SORT:
        return f"a {node.kind} is fused only up to {tuning.LONGEST_SORT} entries"
    if node.kind != "call" or routine_name(node) == "matmul":
        return ""
    if routine_name(node) not in _IN_REGISTERS | _IN_MEMORY or node.dtype not in ITEM_BYTES:
        return f"generated kernels have no {node.name}"
    if not routine_for(describe(node)):
        return f"{node.name} of shape {node.operands[0].shape[-2:]} is left to the ordinary call"
    return ""
