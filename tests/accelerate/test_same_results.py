"""A matrix has one result, with or without a gradient or a batch, and it is a fresh tensor."""

import numpy as np
import pytest
import torch
from scipy._lib._array_api import array_namespace
from torch import linalg as la
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from xla_linalg import accelerate
from xla_linalg._accelerate import _wins
from xla_linalg_backends.cpu import extension, signs
from xla_linalg_backends.torch import BACKEND

from ..support.families import gaussian

VECTORS = {
    "eigh": lambda x: la.eigh(x + x.mH)[1:],
    "upper eigh": lambda x: la.eigh(x + x.mH, "U")[1:],
    "svd": lambda x: la.svd(x)[::2],
    "tall svd": lambda x: la.svd(x[..., :-1])[::2],
    "wide svd": lambda x: torch.svd(x[..., :-1, :])[::2],
    "qr": lambda x: la.qr(x),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("n", [3, 32])
@pytest.mark.parametrize("name", VECTORS)
def test_one_matrix_has_one_sign(name, n, dtype, device):
    x = torch.from_numpy(gaussian((32, n, n), dtype)).to(device)
    function = VECTORS[name]
    with accelerate("torch") as served:
        lone, watched = function(x[0]), function(x[0].clone().requires_grad_())
        few = [y[0] for y in function(x[:2])]
        with _wins.forced():
            batched = [y[0] for y in function(x)]
    assert (served.calls.total(), served.declined.total()) == (1, 3)
    for expected, *others in zip(lone, watched, few, batched, strict=True):
        for y in others:
            torch.testing.assert_close(y, expected)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("name", ["eigh", "svd", "tall svd", "wide svd", "eig"])
def test_the_compiled_routine_gives_the_signs_of_the_array_operations(name, dtype, monkeypatch):
    """Those serve a GPU, and forward mode. The second call finds its plan remembered."""
    function = VECTORS.get(name, lambda x: la.eig(x)[1:])
    x = torch.from_numpy(gaussian((2, 3, 4, 4), dtype))
    BACKEND.planner.plans.clear()
    plan, planned = signs.plan, []
    monkeypatch.setattr(signs, "plan", lambda *x, **y: planned.append(plan(*x, **y)) or planned[-1])
    with accelerate("torch"):
        with forward_ad.dual_level():
            expected = function(x)
        for _ in range(2):
            torch.testing.assert_close(function(x), expected)
        assert len(planned) == 1
        assert planned.pop()
        BACKEND.planner.plans.clear()
        monkeypatch.setattr(extension, "has_signs", lambda: False)
        torch.testing.assert_close(function(x), expected)
    assert planned == [None]


def test_at_an_order_that_we_never_serve_every_call_keeps_the_librarys_signs():
    x = torch.from_numpy(gaussian((16, 33, 33), "float64"))
    expected = la.svd(x)
    with accelerate("torch") as served:
        torch.testing.assert_close(la.svd(x), expected, rtol=0, atol=0)
        torch.testing.assert_close(la.svd(x[0]).U, expected.U[0])
    assert not served.calls


@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (3, 5)])
def test_turned_singular_vectors_give_the_matrix_and_its_gradient(shape, device):
    x = torch.from_numpy(gaussian(shape, "complex128")).to(device).requires_grad_()
    with accelerate("torch"):
        u, s, vh = la.svd(x)
    product = u[:, : len(s)] * s @ vh[: len(s)]
    torch.testing.assert_close(product, x)
    torch.testing.assert_close(torch.autograd.grad(product, x, x.detach())[0], x.detach())


@pytest.mark.parametrize("name", ["eigh", "svd", "tall svd", "wide svd"])
def test_turned_vectors_have_their_own_derivatives(name):
    """The loss depends on the signs. A full basis of a tall or wide matrix has no derivative."""
    x = torch.from_numpy(gaussian((3, 3), "float64")).requires_grad_()

    def leading(x):
        return [y[:2, :2] for y in VECTORS[name](x)]

    with accelerate("torch"):
        assert torch.autograd.gradcheck(leading, x, check_forward_ad=name in ("eigh", "svd"))


@pytest.mark.parametrize("count", [2, 2000])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_has_one_sign_wherever_its_backward_pass_runs(count, reentrant, device):
    """A GPU's runs in another thread, and any may run after the handle is restored."""
    x = torch.from_numpy(gaussian((count, 3, 3), "float64")).to(device).requires_grad_()

    def loss(x):
        return la.eigh(x + x.mT).eigenvectors.sum()

    (expected,) = torch.autograd.grad(loss(x), x)
    with accelerate("torch"):
        la.eigh(x.detach())  # A plan for its signs is now kept.
        within, after = (checkpoint(loss, x, use_reentrant=reentrant) for _ in range(2))
        within.backward()
    after.backward()
    torch.testing.assert_close(x.grad, 2 * expected)


def test_another_autograd_function_is_served():
    class Vectors(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return la.eigh(x).eigenvectors

    with accelerate("torch") as served:
        Vectors.apply(torch.eye(3).repeat(2000, 1, 1))
    assert served.calls == {"eigh": 1}


def test_scipy_gets_one_sign_too():
    x = gaussian((32, 3, 3), "float64")
    with accelerate("scipy") as served:
        svd = array_namespace(x).linalg.svd
        lone = [svd(y).U for y in x]
        with _wins.forced():
            np.testing.assert_allclose(lone, svd(x).U, atol=1e-12)
    assert served.calls == {"svd": 1}


FRESH = {
    "matrix_norm": lambda x: la.matrix_norm(x),
    "spectral norm": lambda x: la.matrix_norm(x, 2),
    "solve": lambda x: la.solve(x, x[..., 0]),
    "lstsq": lambda x: la.lstsq(x, x[..., 0]).solution,
    "eigh": lambda x: la.eigh(x).eigenvectors,
}


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("name", FRESH)
def test_results_are_not_views(name, watched, device, any_size):
    x = torch.from_numpy(gaussian((2, 3, 3), "float32")).to(device).requires_grad_(watched)
    with accelerate("torch") as served:
        y = FRESH[name](x)
    assert served.calls.total() == 1
    y.detach_()  # A view refuses this.
