"""The keywords that NumPy's and torch's users bring, and multi_dot."""

import numpy as np
import pytest
import torch

import xla_linalg
from xla_linalg import linalg

from .support import targets
from .support.calls import assert_close
from .support.families import gaussian

TARGETS = ["numpy-cpu-library", "torch-cpu-simd", *targets.GPU_KERNELS, *targets.JAX_KERNELS]


def with_spectrum(values, dtype="complex128"):
    values = np.asarray(values)
    q = np.linalg.qr(gaussian((*values.shape, values.shape[-1]), dtype)).Q
    return (q * values[..., None, :] @ q.conj().mT).astype(dtype)


def test_eigh_reads_only_the_triangle_that_is_named(target):
    x = with_spectrum([[-1, 2, 3]] * 5)
    upper = np.where(np.tri(3, k=-1, dtype=bool), np.nan, x)
    values, vectors = target.run(linalg.eigh, upper, UPLO="U")
    assert_close(vectors * values[:, None] @ vectors.conj().mT, x)
    assert_close(target.run(linalg.eigvalsh, upper, UPLO="u"), values)


TOLERANCES = [
    {"atol": 0.05},
    {"atol": 0.05, "rtol": 0.4},
    {"atol": 0.0},
    {"atol": 100.0},
    {"atol": np.array([0.05, 0, 2])},
    {"atol": np.array([[0.05], [2]]), "rtol": np.array([1e-9, 0.4, 1e-9])},
]


@pytest.mark.parametrize("hermitian", [False, True])
@pytest.mark.parametrize("options", TOLERANCES, ids=str)
def test_tolerances_are_torchs(target, options, hermitian):
    x = with_spectrum([[-3, 1, 0.01], [4, -1, 0.1], [1, 0.5, 0.02]])
    given = np.where(np.tri(3, dtype=bool), x, np.nan) if hermitian else x
    batch = np.broadcast_shapes((3,), *map(np.shape, options.values()))
    tensors = {key: torch.tensor(value, dtype=torch.float64) for key, value in options.items()}
    for name in ("pinv", "matrix_rank"):
        expected = getattr(torch.linalg, name)(torch.tensor(x).expand(*batch, 3, 3), **tensors)
        found = target.run(getattr(linalg, name), given, hermitian=hermitian, **options)
        assert_close(found, expected.numpy(), ulps=2000)


@pytest.mark.parametrize("watched", [False, True])
def test_a_value_equal_to_atol_counts_as_zero_and_a_smaller_default_is_unset(watched):
    x = torch.diag_embed(torch.tensor([[3, 0.7, 0], [1, 1e-9, 0], [0, 0, 0]]))
    atol = torch.tensor([0.7, 1e-12, 0])
    assert linalg.matrix_rank(x.requires_grad_(watched), atol=atol).tolist() == [1, 2, 0]
    expected = torch.diag_embed(torch.tensor([[1 / 3, 0, 0], [1, 1e9, 0], [0, 0, 0]]))
    torch.testing.assert_close(linalg.pinv(x, atol=atol), expected)


@pytest.mark.parametrize("hermitian", [False, True])
def test_the_gradient_of_a_truncated_pinv(hermitian):
    x = torch.tensor(with_spectrum([-3, 1, 0.1], "float64"), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: linalg.pinv(x, atol=0.5, hermitian=hermitian), x)


CHAINS = [
    [(2, 3), (3, 4)],
    [(3,), (5, 3, 4), (4, 2), (2,)],
    [(5, 1, 2, 3), (3, 3), (4, 3, 1), (1, 6)],
    [(2, 0), (0, 3), (3,)],
]


@pytest.mark.parametrize("shapes", CHAINS, ids=str)
def test_multi_dot_is_the_chains_product(target, shapes):
    first, *inner, last = arrays = [gaussian(shape, "float64") for shape in shapes]
    expected = np.atleast_2d(first)
    for x in (*inner, last.reshape(-1, 1) if last.ndim == 1 else last):
        expected = expected @ x
    expected = expected.squeeze((-2,) * (first.ndim == 1) + (-1,) * (last.ndim == 1))
    assert_close(target.get(linalg.multi_dot([*map(target.put, arrays)])), expected)


def test_multi_dot_takes_the_cheapest_order_and_counts_the_batch():
    """In the other order, the first product overflows."""
    large, small = np.full((4, 4), 1e200), np.full((4, 4), 1e-200)
    assert np.isfinite(linalg.multi_dot([large, large, small[0]])).all()
    assert np.isfinite(linalg.multi_dot([small[0], large, large])).all()
    assert np.isfinite(linalg.multi_dot([np.stack([large] * 9), large, small])).all()


@pytest.mark.parametrize("module", [np, torch])
def test_the_librarys_spellings_fuse(module):
    def step(x):
        la = module.linalg
        rank = la.matrix_rank(x, hermitian=True, **{"tol" if module is np else "atol": 0.5})
        inverse = la.pinv(x, rcond=0.2, hermitian=True)
        return rank, la.eigvalsh(x, UPLO="U"), inverse, la.multi_dot([x[0], x[1], x[2, 0]])

    x = module.asarray(np.tril(with_spectrum([[-3, 1, 0.1]] * 3, "float64")))
    for found, expected in zip(xla_linalg.fuse(step)(x), step(x), strict=True):
        assert_close(np.asarray(found), np.asarray(expected))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: linalg.eigh(x, UPLO="X"), ValueError, "eigh: UPLO must be one of"),
        (lambda x: linalg.pinv(x, rtol=0.1, rcond=0.1), TypeError, "pinv: rtol and rcond"),
        (lambda x: linalg.pinv(x, atol=-1), ValueError, "pinv: atol must not be negative"),
        (lambda x: linalg.pinv(x[:2], hermitian=True), ValueError, "pinv: .*not square"),
        (lambda x: linalg.matrix_rank(x, hermitian=1), TypeError, "matrix_rank: hermitian must"),
        (lambda x: linalg.multi_dot(x), TypeError, "multi_dot: needs a list"),
        (lambda x: linalg.multi_dot([x]), ValueError, "multi_dot: needs at least two"),
        (lambda x: linalg.multi_dot([x, x[0], x]), ValueError, "multi_dot: needs matrices"),
        (lambda x: linalg.multi_dot([x, x, x[:2]]), ValueError, "multi_dot: array 1 needs as"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call(np.eye(3))
