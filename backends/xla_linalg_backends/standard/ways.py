"""How each operation is computed from the standard's functions. One that is not here is refused."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ..core.cholesky import CHOLESKY, CHOLESKY_INVERSE
from ..core.composites.condition import COND
from ..core.composites.generalized import EIGH_GENERALIZED, EIGVALSH_GENERALIZED
from ..core.composites.hermitian_functions import FUNMH_FACTORS, FUNMH_PRODUCT, HERMITIAN_FUNCTIONS
from ..core.composites.least_squares import LSTSQ
from ..core.composites.norm_by_axes import FALLIBLE_NORM, NORM
from ..core.composites.norms import ENTRYWISE_NORM, SPECTRAL_NORM, VECTOR_NORM
from ..core.composites.polar import NEAREST_ROTATION, POLAR
from ..core.composites.products import CROSS, NEGATIVE_POWER, OUTER, POWER, TENSORDOT, VECDOT
from ..core.composites.rank import MATRIX_RANK, PINV
from ..core.composites.structure import DIAGONAL, TRACE, TRANSPOSE
from ..core.exponential import MATRIX_EXP
from ..core.householder import QR
from ..core.lu import DET, INV, INV_SLOGDET, SLOGDET, SOLVE
from ..core.matmul import MATMUL
from ..core.operation import AT_TOP_LEVEL, Operation
from ..core.spectral import EIG, EIGH, EIGVALS, EIGVALSH, FULL_SVD, REDUCED_SVD, SVDVALS
from ..core.triangular import CHOLESKY_SOLVE, SOLVE_TRIANGULAR
from ..core.types import Array
from . import composed, exponential, functions, hermitian, reductions, triangles
from .library import Library


class Way(NamedTuple):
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


WAYS: dict[Operation, Way] = {
    **{
        operation: Way(_own(operation.name))
        for operation in (
            *(INV, SOLVE, DET, SLOGDET, EIG, EIGVALS, SVDVALS),
            *(MATMUL, OUTER, POWER, NEGATIVE_POWER, TRANSPOSE),
        )
    },
    **{operation: Way(_own("qr", mode=mode)) for mode, operation in QR.items()},
    FULL_SVD: Way(_own("svd", full_matrices=True)),
    REDUCED_SVD: Way(_own("svd", full_matrices=False)),
    CHOLESKY: Way(_own("cholesky", "upper"), triangles.hermitian),
    EIGH: Way(hermitian.eigh, triangles.hermitian),
    EIGVALSH: Way(hermitian.eigvalsh, triangles.hermitian),
    TENSORDOT: Way(_own("tensordot", "axes")),
    VECDOT: Way(reductions.vecdot),
    CROSS: Way(_own("cross", "axis")),
    DIAGONAL: Way(_own("diagonal", "offset")),
    TRACE: Way(_own("trace", "offset", "dtype")),
    VECTOR_NORM: Way(reductions.vector_norm),
    ENTRYWISE_NORM: Way(reductions.matrix_norm),
    SPECTRAL_NORM: Way(reductions.matrix_norm),
    PINV: Way(composed.pinv),
    MATRIX_RANK: Way(composed.matrix_rank),
    LSTSQ: Way(composed.lstsq),
    COND: Way(composed.cond),
    NORM: Way(reductions.norm),
    FALLIBLE_NORM: Way(reductions.norm),
    INV_SLOGDET: Way(composed.inv_slogdet),
    SOLVE_TRIANGULAR: Way(triangles.solve, triangles.triangle),
    CHOLESKY_SOLVE: Way(triangles.cholesky_solve, triangles.triangle),
    CHOLESKY_INVERSE: Way(triangles.cholesky_inverse, triangles.triangle),
    EIGH_GENERALIZED: Way(partial(hermitian.generalized, True), triangles.hermitian),
    EIGVALSH_GENERALIZED: Way(partial(hermitian.generalized, False), triangles.hermitian),
    POLAR: Way(functions.polar),
    NEAREST_ROTATION: Way(functions.nearest_rotation),
    **dict.fromkeys(
        HERMITIAN_FUNCTIONS,
        Way(functions.of_hermitian, lambda library, x, *options: triangles.hermitian(library, x)),
    ),
    MATRIX_EXP: Way(exponential.matrix_exp),
    FUNMH_FACTORS: Way(hermitian.eigh, triangles.hermitian),
    FUNMH_PRODUCT: Way(functions.recomposed),
}
