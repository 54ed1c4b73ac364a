"""The Array API `linalg` extension and our additions to it, for NumPy, torch and CuPy.

Every function takes leading batch axes, and returns arrays of its input's library and device.
`xla_linalg.errstate` says what a failed matrix does.
"""

from xla_linalg_backends.core.errors import LinAlgError

from ._cholesky import cholesky, cholesky_ex, cholesky_inverse, cholesky_solve, cholesky_update
from ._eigen import eig, eigh, eigh_generalized, eigvals, eigvalsh, eigvalsh_generalized
from ._functions import expmh, logmh, matrix_exp, powmh, sqrtmh
from ._funmh import funmh
from ._ldl import ldl_factor, ldl_solve
from ._lu import det, inv, inv_ex, inv_slogdet, lu, lu_factor, lu_solve, slogdet, solve, solve_ex
from ._norms import cond, matrix_norm, norm, vector_norm
from ._polar import nearest_rotation, polar
from ._products import cross, einsum, matmul, matrix_power, multi_dot, outer, tensordot, vecdot
from ._qr import geqrf, orgqr, ormqr, qr, qr_pivoted
from ._schur import (
    logm,
    schur,
    solve_continuous_lyapunov,
    solve_discrete_lyapunov,
    solve_sylvester,
    sqrtm,
)
from ._structure import diagonal, matrix_transpose, trace
from ._svd import lstsq, matrix_rank, pinv, svd, svdvals
from ._triangular import solve_triangular
from ._tridiagonal import solve_tridiagonal

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cholesky_inverse",
    "cholesky_solve",
    "cholesky_update",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigh_generalized",
    "eigvals",
    "eigvalsh",
    "eigvalsh_generalized",
    "einsum",
    "expmh",
    "funmh",
    "geqrf",
    "inv",
    "inv_ex",
    "inv_slogdet",
    "ldl_factor",
    "ldl_solve",
    "logm",
    "logmh",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "nearest_rotation",
    "norm",
    "orgqr",
    "ormqr",
    "outer",
    "pinv",
    "polar",
    "powmh",
    "qr",
    "qr_pivoted",
    "schur",
    "slogdet",
    "solve",
    "solve_continuous_lyapunov",
    "solve_discrete_lyapunov",
    "solve_ex",
    "solve_sylvester",
    "solve_triangular",
    "solve_tridiagonal",
    "sqrtm",
    "sqrtmh",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
