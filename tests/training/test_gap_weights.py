"""The kernels that judge the gaps between values make the choices of the portable rules."""

import numpy as np
import pytest
import torch

from xla_linalg import linalg
from xla_linalg_backends.core.ops.polar import SUM_QUOTIENTS
from xla_linalg_backends.core.ops.spectral.eig import DEFECT_CHECK
from xla_linalg_backends.core.ops.spectral.gap_weights import COMPLEX_GAP_WEIGHTS, GAP_WEIGHTS
from xla_linalg_backends.core.ops.spectral.scales import GENERAL_SCALES, NORMAL_SCALES
from xla_linalg_backends.torch import BACKEND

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


def in_one_launch(target, operation, arrays, options=(), entry="gap_weights", ulps=4):
    """Return the kernel's first output, once all agree with those of the portable rule."""
    found, codes = BACKEND.run(operation, *arrays, options=options)
    (launch,) = target.launched
    assert launch.source.entry.startswith("xla_linalg_gap_weights")
    assert bool(launch.warps) == entry.startswith("block")
    expected, expected_codes = BACKEND.without_kernels.run(operation, *arrays, options=options)
    assert not operation.can_fail or torch.equal(codes, expected_codes)
    rtol = ulps * torch.finfo(found[0].dtype).eps
    torch.testing.assert_close(list(found), list(expected), equal_nan=True, atol=0, rtol=rtol)
    return found[0]


@on_kernels
@pytest.mark.parametrize(
    ("dtype", "rows", "n", "options", "entry"),
    [
        ("float32", 3, 3, (True,), "gap_weights"),
        ("float32", 7, 3, (True,), "gap_weights"),
        ("float32", 8, 4, (False,), "gap_weights"),
        ("complex128", 19, 9, (True,), "gap_weights"),
        ("complex64", 33, 33, (True,), "block_gap_weights"),
    ],
)
def test_it_agrees_with_the_portable_rule(target, dtype, rows, n, options, entry):
    arrays = [target.put(x) for x in operands(rows, n, dtype)]
    weights = in_one_launch(target, GAP_WEIGHTS, arrays, options, entry)
    pair = weights[:, 0, 1]
    assert all(kind.any() for kind in (pair.isnan(), pair == 0, pair > 0))


@on_kernels
def test_complex_values(target):
    numerators, projected, values, gvalues, *reals = map(target.put, operands(3, 3, "complex64"))
    arrays = numerators, projected, (values * (1 + 1j)).conj(), gvalues * 1j, *reals
    pair = in_one_launch(target, COMPLEX_GAP_WEIGHTS, arrays, (True,))[:, 0, 1]
    assert all(kind.any() for kind in (pair.isnan(), pair == 0, pair.imag > 0))


@on_kernels
@pytest.mark.parametrize(
    ("dtype", "rows", "n", "entry"),
    [("float32", 7, 3, "gap_weights"), ("complex128", 40, 33, "block_gap_weights")],
)
def test_the_scales_of_real_values(target, dtype, rows, n, entry):
    grades = np.geomspace(1, 1e-6, rows)[:, None] ** np.linspace(0, 1, 9)[:, None, None]
    u, s, _ = np.linalg.svd((gaussian((9, rows, n), dtype) * grades).astype(dtype), False)
    arrays = target.put(u), target.put(-s)
    scales = target.get(in_one_launch(target, NORMAL_SCALES, arrays, entry=entry, ulps=20))
    assert ((s < scales) & (scales < s[:, :1])).any()


@on_kernels
def test_the_scales_of_complex_values(target):
    values, v = np.linalg.eig(
        gaussian((9, 3, 3), "complex64") + np.float32(9) * np.eye(3, dtype="f")
    )
    arrays = [target.put(x) for x in (v, np.linalg.inv(v), values)]
    arrays[1][1] = np.nan
    assert in_one_launch(target, GENERAL_SCALES, arrays, ulps=20)[1].isnan().all()


@on_kernels
@pytest.mark.parametrize(
    ("dtype", "n", "entry"),
    [("complex64", 3, "gap_weights"), ("complex128", 33, "block_gap_weights")],
)
def test_the_check_for_a_defect(target, dtype, n, entry):
    numerators, _, values, gvalues, scales, *_ = operands(n, n, dtype)
    conditions = np.random.default_rng(1).choice([1, eps(dtype) ** -0.5, np.nan], (70, 1, 1))
    others = gaussian((70, n, n), dtype, seed=2) * conditions, numerators, values, gvalues
    arrays = [*(target.put(x.astype(dtype)) for x in others), target.put(scales)]
    factors = target.get(in_one_launch(target, DEFECT_CHECK, arrays, entry=entry))
    ill = factors[conditions[:, 0, 0] > 1]
    assert np.isnan(ill).any()
    assert (ill == 1).any()


@on_kernels
@pytest.mark.parametrize(
    ("dtype", "n", "entry"),
    [("float32", 3, "gap_weights"), ("complex128", 33, "block_gap_weights")],
)
def test_the_quotients_by_sums(target, dtype, n, entry):
    numerators, _, values, _, scales, *_ = map(target.put, operands(n, n, dtype))
    arrays = numerators.conj(), values, scales
    pair = in_one_launch(target, SUM_QUOTIENTS, arrays, entry=entry)[:, 0, 1]
    assert all(kind.any() for kind in (pair.isnan(), pair == 0, pair.real > 0))


@pytest.fixture(params=[True, False], ids=["generated", "by parts"])
def is_generated(request, target, monkeypatch):
    """Larger matrices, and compiled graphs, take the parts."""
    if not request.param:
        target.run_by_parts(monkeypatch)
    return request.param


def assert_weighed(target, is_generated, launches):
    entries = [launch.source.entry for launch in target.launched]
    assert sum("gap_weights" in entry for entry in entries) == (0 if is_generated else launches)
    assert sum("backward" in entry for entry in entries) == is_generated


@on_kernels
@pytest.mark.parametrize(("with_vectors", "launches"), [(False, 2), (True, 3)])
def test_the_backward_pass_of_eig_takes_the_kernels(
    target, monkeypatch, is_generated, with_vectors, launches
):
    monkeypatch.setattr(BACKEND, "beneath", lambda x: None)  # as on a GPU
    monkeypatch.setattr(BACKEND, "can_read", lambda x: False)
    a = np.array([gaussian((3, 3), "float32"), np.eye(3) + np.eye(3, k=1)], "complex64")
    x = target.put(a).requires_grad_()

    def gradient(library):
        values, vectors = library.eig(x)
        loss = values.exp().sum().real + (vectors.abs().pow(4).sum() if with_vectors else 0)
        return torch.autograd.grad(loss, x)[0]

    found = gradient(linalg)
    assert_weighed(target, is_generated, launches)
    torch.testing.assert_close(found[0], gradient(torch.linalg)[0], rtol=1e-4, atol=1e-4)
    assert found[1].isnan().all()


@on_kernels
def test_a_backward_pass_takes_the_kernel(target, is_generated):
    x = target.put(np.array([np.diag([1, 5, 5]), np.eye(3)], "float32")).requires_grad_()
    values, vectors = linalg.eigh(x)
    (gradient,) = torch.autograd.grad((vectors[..., 0].sum(-1) ** 2 + values.sum(-1)).sum(), x)
    assert_weighed(target, is_generated, 2)
    expected = [[1, -0.25, -0.25], [-0.25, 1, 0], [-0.25, 0, 1]]
    np.testing.assert_allclose(target.get(gradient[0]), expected, atol=4 * eps("float32"))
    assert gradient[1].isnan().all()
