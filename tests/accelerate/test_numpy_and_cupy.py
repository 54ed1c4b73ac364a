"""The "numpy" and "cupy" targets, on what the two libraries spell alike."""

from importlib import import_module

import pytest

from ..support import targets
from .comparison import DTYPES, check, operands

pytestmark = pytest.mark.usefixtures("any_size")

# Each expression, and the functions of ours that serve it: for NumPy, and for CuPy if they differ.
SERVED = {
    "linalg.inv(a)": "inv",
    "linalg.inv(a=a[:, ::-2].swapaxes(-1, -2))": "inv",
    "linalg.solve(a, b)": "solve",
    "linalg.solve(a, v)": "solve",
    "linalg.solve(real, b)": "solve",
    "linalg.det(a)": "det",
    "linalg.slogdet(a)": "slogdet",
    "linalg.cholesky(low)": "cholesky",
    "linalg.qr(tall)": ("geqrf orgqr", "qr"),
    "linalg.qr(wide)": ("geqrf orgqr", "qr"),
    "linalg.qr(tall, 'complete')": ("geqrf orgqr", "qr"),
    "linalg.qr(tall, mode='r')": ("geqrf", "qr"),
    "linalg.eigh(low)": "eigh",
    "linalg.eigh(up, 'U')": "eigh",
    "linalg.eigvalsh(low)": "eigvalsh",
    "linalg.eigvalsh(up, UPLO='U')": "eigvalsh",
    "linalg.eig(a)": "eig",
    "linalg.eig(p)": "eig",
    "linalg.eigvals(a)": "eigvals",
    "linalg.svd(wide)": "svd",
    "linalg.svd(tall, False)": "svd",
    "linalg.svd(tall, compute_uv=False)": "svdvals",
    "linalg.pinv(tall)": "pinv",
    "linalg.pinv(tall, rcond=0.5)": "pinv",
    "linalg.matrix_rank(tall)": "svdvals",
    "linalg.cond(a)": "svdvals",
    "linalg.norm(a, 'nuc', (-2, -1))": "svdvals",
    "linalg.matrix_power(a, -3)": "inv matmul",
    "linalg.matmul(a, b)": "matmul",
    "xp.matmul(real, b)": "matmul",
    "xp.matmul(a, b, out=xp.empty_like(b))": "matmul",
    "xp.einsum('...ij,...jk->...ik', real, b)": "einsum",
    "xp.einsum('abji,abjk,abkl->abil', b, a, b)": "einsum",
}
NOT_SERVED = [
    "linalg.inv(wide)",
    "linalg.inv(a[:0])",
    "linalg.inv(real.astype('float16'))",
    "linalg.solve(real.astype('float16'), b)",
    "linalg.solve(a, wide)",
    "linalg.qr(a, mode='thin')",
    "linalg.norm(a, axis=-1)",
    "xp.matmul(a, wide)",
    "xp.matmul(real.astype('int8'), real.astype('int8'))",
    "xp.matmul(a, b, out=xp.empty_like(a))",
    "xp.einsum('...ii->...i', a)",
    "xp.einsum('...ij,...jk->...ik', a, wide)",
]


@pytest.fixture(params=targets.parameters(["numpy-cpu-shipped", "cupy-cuda-shipped"]))
def xp(request):
    return import_module(request.param.partition("-")[0])


def names(xp, dtype):
    return {"xp": xp, "linalg": xp.linalg, **operands(dtype, xp.asarray)}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("expression", SERVED)
def test_a_served_call_gives_the_librarys_result(xp, expression, dtype):
    ours = SERVED[expression]
    ours = ours if isinstance(ours, str) else ours[xp.__name__ == "cupy"]
    assert check(xp.__name__, expression, names(xp, dtype)) == ours


@pytest.mark.parametrize("expression", NOT_SERVED)
def test_other_calls_get_the_librarys_result_or_error(xp, expression):
    assert not check(xp.__name__, expression, names(xp, "float64"), may_raise=True)


@pytest.mark.parametrize(
    "expression",
    [
        "xp.einsum('...ij,...jk->...ik', a, b, dtype='complex128')",
        "xp.einsum(a, [..., 0, 1], b, [..., 1, 2])",
    ],
)
def test_an_einsum_that_we_decline_may_still_have_its_products_served(xp, expression):
    """CuPy's calls `matmul`, where NumPy's has its own loops."""
    ours = "matmul" if xp.__name__ == "cupy" else ""
    assert check(xp.__name__, expression, names(xp, "float64")) == ours
