"""The generated kernels that judge the gaps between values choose as the portable rules do."""

import numpy as np
import pytest
import torch

from xla_linalg import linalg
from xla_linalg_backends.core.ops.polar import SUM_QUOTIENTS
from xla_linalg_backends.core.ops.spectral.eig import DEFECT_CHECK
from xla_linalg_backends.core.ops.spectral.gap_weights import COMPLEX_GAP_WEIGHTS, GAP_WEIGHTS
from xla_linalg_backends.core.ops.spectral.scales import GENERAL_SCALES, NORMAL_SCALES
from xla_linalg_backends.torch import BACKEND

from ..support import targets
from ..support.families import adjoint, eps, gaussian
from .cases import on_kernels

GENERATES = True


def operands(rows, n, dtype, count=70):
    """Mix equal, unresolved, close and distant values with cancelled and real numerators."""
    rng, real = np.random.default_rng(0), np.finfo(dtype).dtype

    def one_of(*choices):
        return rng.choice(choices, (count, 1))

    values = np.tile(np.linspace(1, 2, n), (count, 1))
    values[:, :2] = one_of(0, 1) + np.array([0, 1]) * one_of(0, 3, 50, 1e4) * eps(dtype)
    projected = gaussian((count, n, n), dtype) * one_of(0, 1, 1, 1)[..., None]
    numerators = gaussian((count, rows, n), dtype, seed=1) * abs(projected[:, :1, :1])
    small = one_of(0, 0.1 * eps(dtype), 1)[..., None]
    numerators[:, :2, :2] *= small
    numerators[:, n : n + 2, :2] *= small
    gvalues = one_of(0, 1) + one_of(0, 0, 1) * gaussian((count, n), real)
    reals = values, gvalues, np.ones_like(values), abs(projected) + abs(adjoint(projected))
    return numerators.astype(dtype), projected.astype(dtype), *(x.astype(real) for x in reals)


def cases(*on_host, on_gpu):
    host = [targets.parameter("torch-host-kernels", *x) for x in on_host]
    return host + targets.collected(
        [targets.parameter("torch-cuda-kernels", *x) for x in (*on_host, *on_gpu)]
    )


def has_a_branch(launch):
    return "if (warp::ballot(" in launch.source.text("cuda")


def generated(target, operation, arrays, options=(), ulps=4):
    """Return the kernels' first output, once all agree with those of the portable rule."""
    found, codes = BACKEND.run(operation, *arrays, options=options)
    if max(arrays[0].shape[-2:]) <= 32 or 32 * 32 < arrays[0][0].numel() <= 257 * 128:
        assert [x.source.entry for x in target.launched] == [f"xla_linalg_fused_{operation.name}"]
    assert 1 <= len(target.launched) <= 8
    expected, expected_codes = BACKEND.without_kernels.run(operation, *arrays, options=options)
    assert not operation.can_fail or torch.equal(codes, expected_codes)
    rtol = ulps * torch.finfo(found[0].dtype).eps
    torch.testing.assert_close(list(found), list(expected), equal_nan=True, atol=0, rtol=rtol)
    return found[0]


@pytest.mark.parametrize(
    ("target", "dtype", "rows", "n", "options"),
    cases(
        ("float32", 7, 3, (True,)),
        ("float32", 33, 33, (True,)),
        ("float32", 66, 33, (True,)),
        on_gpu=[
            ("float32", 3, 3, (True,)),
            ("float32", 8, 4, (False,)),
            ("complex128", 19, 9, (True,)),
            ("float64", 41, 20, (True,)),
            ("complex64", 200, 100, (True,)),
            ("float32", 257, 128, (True,)),
            ("float32", 150, 150, (True,)),
        ],
    ),
    indirect=["target"],
)
def test_it_agrees_with_the_portable_rule(target, dtype, rows, n, options):
    arrays = [target.put(x) for x in operands(rows, n, dtype)]
    weights = generated(target, GAP_WEIGHTS, arrays, options)
    assert any(map(has_a_branch, target.launched))
    pair = weights[:, 0, 1]
    assert all(kind.any() for kind in (pair.isnan(), pair == 0, pair > 0))


@on_kernels
def test_complex_values(target):
    numerators, projected, values, gvalues, *reals = map(target.put, operands(3, 3, "complex64"))
    arrays = numerators, projected, (values * (1 + 1j)).conj(), gvalues * 1j, *reals
    pair = generated(target, COMPLEX_GAP_WEIGHTS, arrays, (True,))[:, 0, 1]
    assert all(kind.any() for kind in (pair.isnan(), pair == 0, pair.imag > 0))


@pytest.mark.parametrize(
    ("target", "dtype", "rows", "n"),
    cases(("float32", 7, 3), on_gpu=[("complex128", 40, 33)]),
    indirect=["target"],
)
def test_the_scales_of_real_values(target, dtype, rows, n):
    grades = np.geomspace(1, 1e-6, rows)[:, None] ** np.linspace(0, 1, 9)[:, None, None]
    u, s, _ = np.linalg.svd((gaussian((9, rows, n), dtype) * grades).astype(dtype), False)
    arrays = target.put(u), target.put(-s)
    scales = target.get(generated(target, NORMAL_SCALES, arrays, ulps=20))
    assert ((s < scales) & (scales < s[:, :1])).any()


@on_kernels
def test_the_scales_of_complex_values(target):
    values, v = np.linalg.eig(
        gaussian((9, 3, 3), "complex64") + np.float32(9) * np.eye(3, dtype="f")
    )
    arrays = [target.put(x) for x in (v, np.linalg.inv(v), values)]
    arrays[1][1] = np.nan
    assert generated(target, GENERAL_SCALES, arrays, ulps=20)[1].isnan().all()


@pytest.mark.parametrize(
    ("target", "dtype", "n"),
    cases(("complex64", 3), on_gpu=[("complex128", 33)]),
    indirect=["target"],
)
def test_the_check_for_a_defect(target, dtype, n):
    numerators, _, values, gvalues, scales, *_ = operands(n, n, dtype)
    conditions = np.random.default_rng(1).choice([1, eps(dtype) ** -0.5, np.nan], (70, 1, 1))
    others = gaussian((70, n, n), dtype, seed=2) * conditions, numerators, values, gvalues
    arrays = [*(target.put(x.astype(dtype)) for x in others), target.put(scales)]
    factors = target.get(generated(target, DEFECT_CHECK, arrays))
    ill = factors[conditions[:, 0, 0] > 1]
    assert np.isnan(ill).any()
    assert (ill == 1).any()


@pytest.mark.parametrize(
    ("target", "dtype", "n"),
    cases(("float32", 3), on_gpu=[("complex128", 33)]),
    indirect=["target"],
)
def test_the_quotients_by_sums(target, dtype, n):
    numerators, _, values, _, scales, *_ = map(target.put, operands(n, n, dtype))
    arrays = numerators.conj(), values, scales
    pair = generated(target, SUM_QUOTIENTS, arrays)[:, 0, 1]
    assert all(kind.any() for kind in (pair.isnan(), pair == 0, pair.real > 0))


def assert_one_backward_launch(target):
    assert sum("backward" in launch.source.entry for launch in target.launched) == 1


@pytest.mark.parametrize(
    ("target", "n"), cases((24,), on_gpu=[(3,), (17,), (32,)]), indirect=["target"]
)
def test_a_matrix_without_close_values_skips_the_rule(target, n):
    """Only the first matrix has a repeated value, and the loss ignores how its vectors rotate."""
    values = np.tile(np.arange(n, 0.0, -1), (40, 1))
    values[0, -1] = values[0, -2]
    x = target.put((values[..., None] * np.eye(n)).astype("float32")).requires_grad_()
    u, s, _ = linalg.svd(x)
    (gradient,) = torch.autograd.grad((u[..., 0].sum(-1) ** 2 + s.sum(-1)).sum(), x)
    assert_one_backward_launch(target)
    assert has_a_branch(target.launched[-1])
    expected, rest = np.tile(np.eye(n), (40, 1, 1)), values[:, 1:]
    expected[:, 1:, 0], expected[:, 0, 1:] = (2 * y / (n**2 - rest**2) for y in (n, rest))
    np.testing.assert_allclose(target.get(gradient), expected, atol=16 * eps("float32"))


@on_kernels
@pytest.mark.parametrize("with_vectors", [False, True])
def test_the_backward_pass_of_eig(target, monkeypatch, with_vectors):
    monkeypatch.setattr(BACKEND, "beneath", lambda x: None)  # as on a GPU
    monkeypatch.setattr(BACKEND, "can_read", lambda x: False)
    a = np.array([gaussian((3, 3), "float32"), np.eye(3) + np.eye(3, k=1)], "complex64")
    x = target.put(a).requires_grad_()

    def gradient(library):
        values, vectors = library.eig(x)
        loss = values.exp().sum().real + (vectors.abs().pow(4).sum() if with_vectors else 0)
        return torch.autograd.grad(loss, x)[0]

    found = gradient(linalg)
    assert_one_backward_launch(target)
    torch.testing.assert_close(found[0], gradient(torch.linalg)[0], rtol=1e-4, atol=1e-4)
    assert found[1].isnan().all()


@on_kernels
def test_the_backward_pass_of_eigh(target):
    x = target.put(np.array([np.diag([1, 5, 5]), np.eye(3)], "float32")).requires_grad_()
    values, vectors = linalg.eigh(x)
    (gradient,) = torch.autograd.grad((vectors[..., 0].sum(-1) ** 2 + values.sum(-1)).sum(), x)
    assert_one_backward_launch(target)
    expected = [[1, -0.25, -0.25], [-0.25, 1, 0], [-0.25, 0, 1]]
    np.testing.assert_allclose(target.get(gradient[0]), expected, atol=4 * eps("float32"))
    assert gradient[1].isnan().all()
