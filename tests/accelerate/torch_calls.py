"""Calls that a torch program makes, each with the function of ours that must serve it."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from xla_linalg._accelerate._torch._table import REMOVED


class _Late:
    """Looks a function up when it is called, as a program does, and not when a table is made."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        def function(*args, **kwargs):
            return getattr(self._module, name)(*args, **kwargs)

        function.__name__ = name
        return function


la, older = _Late(torch.linalg), _Late(torch)


class Call(NamedTuple):
    name: str
    served_by: str | None
    function: Callable
    operands: str  # names in `operand`
    # Maps the result to what all correct ones share, where signs or order are free.
    invariant: Callable = lambda result: result
    differentiable: bool = True


def operand(kind, dtype, device):
    generator = torch.Generator().manual_seed(sum(kind.encode()))

    def normal(*shape):
        return torch.randn(*shape, dtype=dtype, generator=generator)

    square = normal(2, 3, 3) + 3 * torch.eye(3)
    definite = square @ square.mH
    made = {
        "square": lambda: square,
        "lone": lambda: square[0],
        "flipped": lambda: square * torch.tensor([1, -1])[:, None, None],
        "definite": lambda: definite,
        "lower": lambda: la.cholesky(definite),
        "upper": lambda: la.cholesky(definite).mH.resolve_conj(),
        "tall": lambda: normal(2, 5, 3),
        "wide": lambda: normal(2, 3, 5),
        "columns": lambda: normal(2, 3, 2),
        "rows": lambda: normal(2, 2, 3),
        "more_columns": lambda: normal(4, 1, 3, 2),
        "tall_columns": lambda: normal(2, 5, 2),
        "tall_vectors": lambda: normal(2, 5),
        "vector": lambda: normal(3),
        "vectors": lambda: normal(2, 3),
        "many": lambda: normal(40, 3, 3),
        "others": lambda: normal(40, 3, 2),
    }
    return made[kind]().to(device)


def _with_lu(function):
    return lambda a, b: function(*la.lu_factor(a), b)


def _indefinite(function):
    """It takes the real part, since torch's Hermitian routines on a GPU need MAGMA."""
    return lambda a: function(a.real - 3 * torch.eye(3, device=a.device))


def _ldl_solve(a, b):
    return la.ldl_solve(*_indefinite(la.ldl_factor)(a), b.real)


def _with_reflectors(function):
    return lambda a, *others: function(*torch.geqrf(a), *others)


def _hermitian(function, **options):
    """torch's complex Cholesky gradient has a skew part, which no Hermitian input can feel."""
    return lambda a: function((a + a.mH) / 2, **options)


def _magnitudes(result):
    return [part.abs() for part in result]


def _sorted_magnitudes(values):
    return values.abs().sort().values


SERVED = [
    Call("inv", "inv", la.inv, "square"),
    Call("inv-keyword", "inv", lambda a: la.inv(A=a, out=None), "square"),
    Call(
        "inv-out",
        "inv",
        lambda a: la.inv(a, out=a.new_empty(a.shape)),
        "square",
        differentiable=False,
    ),
    Call(
        "slogdet-out",
        "slogdet",
        lambda a: la.slogdet(a, out=(a.new_empty(2), a.real.new_empty(2))),
        "flipped",
        differentiable=False,
    ),
    Call("inverse", "inv", older.inverse, "square"),
    Call("inverse-method", "inv", lambda a: a.mH.inverse(), "square"),
    Call("inv_ex", "inv_ex", la.inv_ex, "square"),
    Call("solve", "solve", la.solve, "square columns"),
    Call("solve-vector", "solve", la.solve, "square vector"),
    Call("solve-vectors", "solve", la.solve, "square vectors"),
    Call("solve-broadcast", "solve", la.solve, "square more_columns"),
    Call("solve-right", "solve", lambda a, b: la.solve(a, b, left=False), "square rows"),
    Call("solve_ex", "solve_ex", la.solve_ex, "square vectors"),
    Call("solve_ex-broadcast", "solve_ex", la.solve_ex, "square more_columns"),
    Call("solve_ex-lone", "solve_ex", la.solve_ex, "lone columns"),
    Call("linalg.det", "det", la.det, "square"),
    Call("det", "det", lambda a: a.det(), "lone"),
    Call("linalg.slogdet", "slogdet", la.slogdet, "flipped"),
    Call("slogdet", "slogdet", older.slogdet, "flipped"),
    Call("logdet", "slogdet", older.logdet, "square"),
    Call("logdet-negative", "slogdet", older.logdet, "flipped", differentiable=False),
    Call("linalg.lu", "lu", la.lu, "tall"),
    *(
        Call(f.__name__, "ldl_factor", _indefinite(f), "square", differentiable=False)
        for f in (la.ldl_factor, la.ldl_factor_ex)
    ),
    Call("ldl_solve", "ldl_solve", _ldl_solve, "square columns", differentiable=False),
    Call("lu_factor", "lu_factor", la.lu_factor, "square"),
    Call("lu_factor_ex", "lu_factor", la.lu_factor_ex, "square"),
    Call("linalg.lu_solve", "lu_solve", _with_lu(la.lu_solve), "square columns"),
    *(
        Call(
            f"linalg.lu_solve-right-{adjoint}",
            "lu_solve",
            _with_lu(lambda *x, adjoint=adjoint: la.lu_solve(*x, left=False, adjoint=adjoint)),
            "square rows",
        )
        for adjoint in (False, True)
    ),
    Call("lu_solve", "lu_solve", _with_lu(lambda lu, p, b: b.lu_solve(lu, p)), "square columns"),
    Call("linalg.cholesky", "cholesky", _hermitian(la.cholesky), "definite"),
    Call("cholesky-upper", "cholesky", _hermitian(la.cholesky, upper=True), "definite"),
    Call("cholesky", "cholesky", _hermitian(older.cholesky, upper=True), "definite"),
    Call("cholesky_ex", "cholesky_ex", _hermitian(la.cholesky_ex), "definite"),
    Call(
        "cholesky_solve",
        "cholesky_solve",
        lambda b, factor: torch.cholesky_solve(b, factor.tril()),
        "columns lower",
    ),
    Call(
        "cholesky_inverse", "cholesky_inverse", lambda x: x.triu().cholesky_inverse(True), "upper"
    ),
    Call(
        "solve_triangular",
        "solve_triangular",
        lambda a, b: la.solve_triangular(a, b, upper=True),
        "square more_columns",
    ),
    Call(
        "solve_triangular-right",
        "solve_triangular",
        lambda a, b: la.solve_triangular(a, b, upper=False, left=False, unitriangular=True),
        "square rows",
    ),
    Call("linalg.qr", "qr", la.qr, "tall"),
    Call("qr-complete", "qr", lambda a: la.qr(a, "complete"), "wide"),
    Call("qr", "qr", lambda a: torch.qr(a, some=False), "tall", differentiable=False),
    Call("geqrf", "geqrf", older.geqrf, "tall", differentiable=False),
    *(
        Call(name, served_by, _with_reflectors(function), operands, differentiable=False)
        for name, served_by, function, operands in [
            ("householder_product", "orgqr", la.householder_product, "tall"),
            ("orgqr", "orgqr", older.orgqr, "tall"),
            ("ormqr", "ormqr", older.ormqr, "tall tall_columns"),
            ("ormqr-right", "ormqr", lambda *x: torch.ormqr(*x, False, True), "tall wide"),
        ]
    ),
    Call("eigh", "eigh", la.eigh, "definite", _magnitudes),
    Call("eigh-upper", "eigh", lambda a: la.eigh(a, UPLO="U"), "square", _magnitudes),
    Call("eigvalsh", "eigvalsh", la.eigvalsh, "square"),
    Call("eigvalsh-upper", "eigvalsh", lambda a: la.eigvalsh(a, "U"), "square"),
    Call("eig", "eig", la.eig, "square", lambda result: _sorted_magnitudes(result.eigenvalues)),
    Call("eigvals", "eigvals", la.eigvals, "square", _sorted_magnitudes),
    Call("linalg.svd", "svd", la.svd, "square", _magnitudes),
    Call("svd-thin", "svd", lambda a: la.svd(a, False, driver=None), "wide", _magnitudes),
    Call("svd", "svd", older.svd, "tall", lambda r: r.U * r.S[:, None] @ r.V.mH),
    Call("svdvals", "svdvals", la.svdvals, "wide"),
    Call("pinv", "pinv", la.pinv, "tall"),
    Call("pinv-rtol", "pinv", lambda a: la.pinv(a, rtol=0.6), "tall", differentiable=False),
    Call("pinv-rcond", "pinv", lambda a: la.pinv(a, 0.6), "tall", differentiable=False),
    Call("pinverse", "pinv", lambda a: a.pinverse(), "wide"),
    Call("matrix_rank", "matrix_rank", lambda a: la.matrix_rank(a, rtol=0.6), "tall"),
    Call("hermitian", "pinv", lambda a: la.pinv(a, hermitian=True), "square", differentiable=False),
    Call("atol", "matrix_rank", lambda a: la.matrix_rank(a, atol=2.0), "tall"),
    Call("lstsq", "lstsq", la.lstsq, "tall tall_columns"),
    Call("lstsq-vectors", "lstsq", la.lstsq, "tall tall_vectors"),
    Call("lstsq-wide", "lstsq", la.lstsq, "wide columns"),
    Call("cond", "cond", la.cond, "tall"),
    Call("cond-1", "cond", lambda a: la.cond(a, 1), "square", differentiable=False),
    Call("matrix_norm", "matrix_norm", lambda a: la.matrix_norm(a, "nuc", keepdim=True), "tall"),
    Call("matrix_power", "matrix_power", lambda a: la.matrix_power(a, -2), "square"),
    Call("matrix_exp", "matrix_exp", lambda a: la.matrix_exp(a / 4), "many"),
    Call("matrix_power-method", "matrix_power", lambda a: a.matrix_power(n=3), "square"),
    Call("matmul", "matmul", older.matmul, "many others"),
    Call("linalg.matmul", "matmul", la.matmul, "many others"),
    Call("operator", "matmul", lambda a, b: a.mH @ b, "many others"),
    Call("einsum", "einsum", lambda a, b: torch.einsum("bij,bjk->bki", a, b), "many others"),
    Call("einsum-list", "einsum", lambda a: torch.einsum("bij,bkj", [a, a]), "many"),
    Call("bmm", "matmul", older.bmm, "many others"),
]
SERVED = [call for call in SERVED if call.name not in REMOVED]

LEFT_TO_TORCH = [
    Call("resized-out", None, lambda a: la.inv(a, out=a.new_empty(0)), "square"),
    Call("driver", None, lambda a, b: la.lstsq(a, b, driver="gels"), "tall tall_columns"),
    Call("check_errors", None, lambda a: la.inv_ex(a, check_errors=True), "square"),
    Call("qr-r", None, lambda a: la.qr(a, mode="r"), "tall"),
    Call("svd-values", None, lambda a: torch.svd(a, compute_uv=False), "tall"),
    Call("einsum-view", None, lambda a: torch.einsum("bij->bji", a), "square"),
    Call("empty", None, lambda a: la.inv(a[:0]), "square"),
    Call("integers", None, lambda a: la.matrix_power(a.real.long().cpu(), 2), "square"),
]
