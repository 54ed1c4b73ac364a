"""How each operation is computed from the standard's functions. One that is not here is refused."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ..core.operation import AT_TOP_LEVEL, Operation
from ..core.ops.cholesky import CHOLESKY, CHOLESKY_INVERSE, CHOLESKY_SOLVE
from ..core.ops.exponential import MATRIX_EXP
from ..core.ops.hermitian_functions.funmh import FUNMH_FACTORS, FUNMH_PRODUCT
from ..core.ops.hermitian_functions.named import HERMITIAN_FUNCTIONS
from ..core.ops.least_squares.lstsq import LSTSQ
from ..core.ops.least_squares.pinv import PINV
from ..core.ops.least_squares.rank import MATRIX_RANK
from ..core.ops.lu.determinant import DET
from ..core.ops.lu.inverse import INV, INV_SLOGDET, SLOGDET
from ..core.ops.lu.solve import SOLVE
from ..core.ops.matmul import MATMUL
from ..core.ops.norms.condition import COND
from ..core.ops.norms.norms import ENTRYWISE_NORM, FALLIBLE_NORM, NORM, SPECTRAL_NORM, VECTOR_NORM
from ..core.ops.polar import NEAREST_ROTATION, POLAR
from ..core.ops.products import CROSS, NEGATIVE_POWER, OUTER, POWER, TENSORDOT, VECDOT
from ..core.ops.qr import QR
from ..core.ops.spectral.eig import EIG, EIGVALS
from ..core.ops.spectral.eigh import EIGH, EIGVALSH
from ..core.ops.spectral.generalized import EIGH_GENERALIZED, EIGVALSH_GENERALIZED
from ..core.ops.spectral.svd import FULL_SVD, REDUCED_SVD, SVDVALS
from ..core.ops.structure import DIAGONAL, TRACE, TRANSPOSE
from ..core.ops.triangular import SOLVE_TRIANGULAR
from ..core.types import Array
from . import composed, exponential, functions, hermitian, reductions, triangles
from .library import Library


class Lowering(NamedTuple):
    function: Callable[..., Any]  # of the library, the operands and the options
    # The first operand without the entries that must not be read.
    read: Callable[..., Array] = lambda library, x, *options: x


def _own(name: str, *keywords: str, **fixed: object) -> Callable[..., Any]:
    """Call the library's function. The last arguments go by these keywords."""

    def function(library: Library, *args: Any) -> Any:
        routine = getattr(library.xp, name) if name in AT_TOP_LEVEL else library.linalg(name)
        split = len(args) - len(keywords)
        return routine(*args[:split], **dict(zip(keywords, args[split:], strict=True)), **fixed)

    return function


LOWERINGS: dict[Operation, Lowering] = {
    **{
        operation: Lowering(_own(operation.name))
        for operation in (
            *(INV, SOLVE, DET, SLOGDET, EIG, EIGVALS, SVDVALS),
            *(MATMUL, OUTER, POWER, NEGATIVE_POWER, TRANSPOSE),
        )
    },
    **{operation: Lowering(_own("qr", mode=mode)) for mode, operation in QR.items()},
    FULL_SVD: Lowering(_own("svd", full_matrices=True)),
    REDUCED_SVD: Lowering(_own("svd", full_matrices=False)),
    CHOLESKY: Lowering(_own("cholesky", "upper"), triangles.hermitian),
    EIGH: Lowering(hermitian.eigh, triangles.hermitian),
    EIGVALSH: Lowering(hermitian.eigvalsh, triangles.hermitian),
    TENSORDOT: Lowering(_own("tensordot", "axes")),
    VECDOT: Lowering(reductions.vecdot),
    CROSS: Lowering(_own("cross", "axis")),
    DIAGONAL: Lowering(_own("diagonal", "offset")),
    TRACE: Lowering(_own("trace", "offset", "dtype")),
    VECTOR_NORM: Lowering(reductions.vector_norm),
    ENTRYWISE_NORM: Lowering(reductions.matrix_norm),
    SPECTRAL_NORM: Lowering(reductions.matrix_norm),
    PINV: Lowering(composed.pinv),
    MATRIX_RANK: Lowering(composed.matrix_rank),
    LSTSQ: Lowering(composed.lstsq),
    COND: Lowering(composed.cond),
    NORM: Lowering(reductions.norm),
    FALLIBLE_NORM: Lowering(reductions.norm),
    INV_SLOGDET: Lowering(composed.inv_slogdet),
    SOLVE_TRIANGULAR: Lowering(triangles.solve, triangles.triangle),
    CHOLESKY_SOLVE: Lowering(triangles.cholesky_solve, triangles.triangle),
    CHOLESKY_INVERSE: Lowering(triangles.cholesky_inverse, triangles.triangle),
    EIGH_GENERALIZED: Lowering(partial(hermitian.generalized, True), triangles.hermitian),
    EIGVALSH_GENERALIZED: Lowering(partial(hermitian.generalized, False), triangles.hermitian),
    POLAR: Lowering(functions.polar),
    NEAREST_ROTATION: Lowering(functions.nearest_rotation),
    **dict.fromkeys(
        HERMITIAN_FUNCTIONS,
        Lowering(
            functions.of_hermitian, lambda library, x, *options: triangles.hermitian(library, x)
        ),
    ),
    MATRIX_EXP: Lowering(exponential.matrix_exp),
    FUNMH_FACTORS: Lowering(hermitian.eigh, triangles.hermitian),
    FUNMH_PRODUCT: Lowering(functions.recomposed),
}
