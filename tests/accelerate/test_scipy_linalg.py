"""The "scipy.linalg" target."""

import numpy as np
import pytest
import scipy.linalg

from xla_linalg import accelerate

from ..support import ratios
from ..support.hard_eigenproblems import hard_eigenproblems
from .comparison import DTYPES, check, operands

pytestmark = pytest.mark.usefixtures("any_size")

SERVED = {
    "inv(a)": "inv",
    "solve(a, b[0], overwrite_a=False)": "solve",
    "solve(real, v)": "solve",
    "solve(up, b, assume_a='pos')": "cholesky",
    "solve(low, b, lower=True, assume_a='pos')": "cholesky",
    "det(a).astype(a.dtype)": "det",
    "det(a)[:0]": "det",
    "lu_factor(a)": "lu_factor",
    "lu_solve(lu_factor(a), b)": "lu_factor lu_solve",
    "lu_solve(lu_factor(a), v, trans=2)": "lu_factor lu_solve",
    "cholesky(up)": "cholesky",
    "cholesky(low, True)": "cholesky",
    "cho_factor(up)": "cholesky",
    "cho_factor(low[0, 0], True)": "cholesky",
    "cho_solve((up, False), b)": "cholesky_solve",
    "cho_solve(cho_factor(low, lower=True), b)": "cholesky cholesky_solve",
    "solve_triangular(a, b)": "solve_triangular",
    "solve_triangular(a, b, 'T', lower=True)": "solve_triangular",
    "solve_triangular(a, v, 2, unit_diagonal=True)": "solve_triangular",
    "qr(tall)": "qr",
    "qr(wide, mode='economic')": "qr",
    "qr(wide, pivoting=True)": "qr_pivoted",
    "qr(tall[..., :2], False, None, 'full', True)": "qr_pivoted",
    "qr(tall, mode='economic', pivoting=True)": "qr_pivoted",
    "qr(tall, mode='r', pivoting=True)": "qr_pivoted",
    "lu(a)": "lu",
    "lu(tall)": "lu",
    "lu(wide, True)": "lu",
    "lu(tall, p_indices=True)": "lu",
    "ldl(np.triu(a, 1) + np.triu(a, 1).mT.conj())": "ldl_factor",
    "solve_banded((1, 1), wide, b)": "solve_tridiagonal",
    "solve_banded((1, 1), a[..., 1:, :], v)": "solve_tridiagonal",
    "eigh(low)": "eigh",
    "eigh(up, lower=False, subset_by_index=[1, 2], driver=None)": "eigh",
    "eigh(a + a.mT.conj(), low)": "eigh_generalized",
    "eigvalsh(low)": "eigvalsh",
    "eigvalsh(a + a.mT.conj(), up, lower=False)": "eigvalsh_generalized",
    "eig(a)": "eig",
    "eig(p)": "eig",
    "eigvals(a)": "eigvals",
    "svd(wide)": "svd",
    "svd(wide[0, 0])": "svd",
    "svd(tall, False)": "svd",
    "svd(tall, compute_uv=False)": "svdvals",
    "svdvals(tall)": "svdvals",
    "pinv(tall)": "pinv",
    "pinv(tall, rtol=0.5)": "pinv",
    "polar(tall)": "polar",
    "expm(a / 8)": "matrix_exp",
    "schur(np.triu(a), 'complex')": "schur",
    "schur(np.triu(a), sort=None)": "schur",
    "sqrtm(a)": "sqrtm",
    "sqrtm(np.triu(0 - p.real.astype(p.dtype)))": "sqrtm",
    "logm(a.astype(np.result_type(a, float)))": "logm",
    "solve_sylvester(a, p[0, 0, :2, :2], b)": "solve_sylvester",
    "solve_continuous_lyapunov(a, p)": "solve_continuous_lyapunov",
    "solve_discrete_lyapunov(a / 16, p).astype(a.dtype)": "solve_discrete_lyapunov",
}
NOT_SERVED = [
    "inv(a.tolist())",
    "inv(wide)",
    "inv(np.ma.masked_greater(a, 5))",
    "inv((9 * a).astype(int))",
    "inv(np.triu(a), assume_a='upper triangular')",
    "inv(0 * a)",
    "solve(a, b, transposed=True)",
    "solve(a, b, assume_a='any')",
    "solve(-p, b, assume_a='pos')",
    "solve(a, b * np.nan)",
    "solve(p, b * np.nan, assume_a='pos')",
    "lu_factor(0 * a)",
    "lu_solve((a, np.full((2, 5, 4), 3, 'int32')), b * np.nan)",
    "cholesky(-p)",
    "cholesky(p + np.tril(a * np.nan, -1))",
    "solve_triangular(0 * a, b)",
    "lu(a * np.nan)",
    "ldl(p, lower=False)",
    "ldl(p + 1j)",
    "solve_banded((2, 0), wide, b)",
    "solve_banded((1, 1), 0 * wide, b)",
    "eigh(p, -p)",
    "eigh(p, p, type=2)",
    "eigh(p, subset_by_index=[1, 4])",
    "eigh(p, driver='gv')",
    "eigvals(a, p)",
    "svd(a * np.inf)",
    "svd(a, lapack_driver='any')",
    "pinv(a, atol=1)",
    "polar(a, 'left')",
    "det(1e200 * a)",
    "expm(1e3 * a)",
    "schur(a * np.nan)",
    "schur(a, 'any')",
    "sqrtm(-np.triu(p + 0j))",
    "schur(a, 'complex', sort='lhp')",
    "sqrtm(np.triu(a, 1))",
    "sqrtm(np.triu(a) * [0, 1, 1, 1])",
    "solve_sylvester(a, -a, p)",
    "solve_continuous_lyapunov(a - a.mT, p)",
    "solve_discrete_lyapunov(a, p, 'any')",
]


def names(dtype):
    return {"np": np, **operands(dtype)}


def qualified(expression):
    """Look each function up at the time of the call."""
    for name in ("lu_factor", "cho_factor"):
        expression = expression.replace(f"({name}", f"(linalg.{name}")
    return f"linalg.{expression}"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("expression", SERVED)
def test_a_served_call_gives_scipys_result(expression, dtype):
    given = {"linalg": scipy.linalg, **names(dtype)}
    assert check("scipy.linalg", qualified(expression), given) == SERVED[expression]


@pytest.mark.parametrize("expression", NOT_SERVED)
def test_other_calls_get_scipys_result_error_or_warning(expression):
    given = {"linalg": scipy.linalg, **names("float64")}
    assert not check("scipy.linalg", qualified(expression), given, may_raise=True)


@pytest.mark.parametrize("expression", ["inv(a)", "solve(a, b)", "solve(p, b, assume_a='pos')"])
def test_an_ill_conditioned_matrix_warns_though_no_pivot_is_small(expression):
    a = np.eye(24, dtype="float32") - np.tri(24, k=-1, dtype="float32")
    given = {"linalg": scipy.linalg, "a": a[None], "p": (a @ a.T)[None], "b": a[None]}
    with accelerate("scipy.linalg"), pytest.warns(scipy.linalg.LinAlgWarning):
        eval(qualified(expression), given)


@pytest.mark.parametrize(("dtype", "n"), [("float32", 2), ("float32", 7), ("float64", 4)])
def test_a_real_schur_form_has_lapacks_blocks(dtype, n):
    a, labels = hard_eigenproblems(n, dtype, count=9)
    with accelerate("scipy.linalg") as served:
        t, z = scipy.linalg.schur(a)
    assert [*served.calls] == ["schur"]
    assert t.dtype == z.dtype == dtype
    ratios.assert_small(ratios.orthonormality(z), labels)
    ratios.assert_small(ratios.reconstruction(a, ratios.wide(z) @ ratios.wide(t), z.mT), labels)
    below, diagonal, above = (np.linalg.diagonal(t, offset=k) for k in (-1, 0, 1))
    is_pair = below != 0
    assert is_pair.any()
    assert not np.tril(t, -2).any()
    assert not (is_pair[:, 1:] & is_pair[:, :-1]).any()
    assert (diagonal[:, 1:] == diagonal[:, :-1])[is_pair].all()
    assert (np.sign(below) == -np.sign(above))[is_pair].all()


def test_a_discrete_equation_in_single_precision_is_solved_in_double():
    rotations = np.linalg.qr(np.random.default_rng(0).standard_normal((3, 12, 12))).Q
    a, q = (0.999 * rotations).astype("float32"), rotations.astype("float32")
    theirs = scipy.linalg.solve_discrete_lyapunov(a, q)
    with accelerate("scipy.linalg") as served:
        ours = scipy.linalg.solve_discrete_lyapunov(a, q)
    assert ([*served.calls], ours.dtype) == (["solve_discrete_lyapunov"], theirs.dtype)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9 * abs(theirs).max())


@pytest.mark.parametrize(
    ("dtype", "name"), [("float32", "p"), ("float32", "a"), ("complex64", "a")]
)
def test_a_logarithm_in_single_precision_earns_no_warning(dtype, name):
    p = operands(dtype)[name]
    with pytest.warns(RuntimeWarning, match="may be inaccurate"):
        theirs = scipy.linalg.logm(p)
    with accelerate("scipy.linalg") as served:
        ours = scipy.linalg.logm(p)
    assert ([*served.calls], ours.dtype) == (["logm"], theirs.dtype)
    np.testing.assert_allclose(scipy.linalg.expm(ours), p, atol=1e-12)
