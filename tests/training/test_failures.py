"""What a failed matrix does to gradients."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from xla_linalg import LinAlgError, errstate, linalg

from ..support.calls import FALLIBLE, ON_SCHUR_FORMS, Call, directly, outputs
from .cases import on_devices

pytestmark = on_devices

WITH_PIVOTS = [call for call in FALLIBLE if "solve" in call.name or "inv" in call.name]
WITH_PIVOTS = [call for call in WITH_PIVOTS if call.name not in ON_SCHUR_FORMS]
WITH_PIVOTS += [Call("cholesky", "h"), Call("slogdet"), Call("qr"), Call("cond", extra=(1,))]


def gradients(target, call, arrays, used):
    """Differentiate a loss that masks, straight after the call, the matrices that it leaves out."""
    tensors = [target.put(x).requires_grad_() for x in arrays]
    with errstate("nan"):
        results = [y for y in outputs(call.on(directly, tensors)) if y.requires_grad]
    used = target.put(used)
    masked = [torch.where(used.reshape(-1, *[1] * (y.ndim - 1)), y, 1) for y in results]
    return torch.autograd.grad(sum((y * y.conj()).real.sum() for y in masked), tensors)


@pytest.mark.parametrize("n", [3, 33])
@pytest.mark.parametrize(
    ("call", "bad"),
    [
        (call, np.nan)
        for call in FALLIBLE
        if call.name not in ("matrix_rank", "geqrf", "schur", "ldl_factor")
    ]
    + [(call, 0) for call in WITH_PIVOTS],
    ids=str,
)
def test_a_masked_failure_gets_zero_and_spoils_nothing(target, call, bad, n):
    good, *others = call.arrays((3,), n, "complex128")
    spoiled, used = good.copy(), np.array([True, False, True])
    spoiled[1] = bad
    result = gradients(target, call, [spoiled, *others], used)
    assert_close(result, gradients(target, call, [good, *others], used))
    assert not result[0][1].any()


@pytest.mark.parametrize("name", ["inv", "det", "slogdet", "cholesky", "eigvalsh", "svd", "pinv"])
def test_a_failure_that_the_loss_uses_gets_nan_alone(target, name):
    call = Call(name, "h")
    (a,) = call.arrays((3,), 3, "float64")
    a[1, 0, 0] = np.nan
    (gradient,) = gradients(target, call, [a], np.ones(3, bool))
    assert gradient[1].isnan().all()
    assert gradient[::2].isfinite().all()


def test_the_mask_works_under_transforms_and_compilation(target):
    def loss(x):
        inverse, info = linalg.inv_ex(x)
        return torch.where((info == 0)[..., None, None], inverse, 0).sum()

    x = target.put(np.array([np.eye(2), np.zeros((2, 2))])).requires_grad_()
    expected = torch.stack([-torch.ones_like(x[0]), torch.zeros_like(x[0])])
    assert_close(torch.func.vmap(torch.func.grad(loss))(x), expected)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(torch.autograd.grad(compiled(x), x)[0], expected)


@pytest.fixture
def singular(target):
    return target.put(np.array([np.eye(2), np.ones((2, 2))])).requires_grad_()


def test_a_failure_under_grad_is_reported_as_usual(target, singular):
    if target.on_gpu:
        assert torch.func.vjp(linalg.inv, singular)[0][1].isnan().all()
    else:
        with pytest.raises(LinAlgError, match=r"^inv: matrix \[1\] is singular"):
            torch.func.vjp(linalg.inv, singular)


@pytest.mark.parametrize("mode", ["auto", "nan"])
def test_the_backward_pass_stays_quiet_if_its_call_did(singular, mode):
    with errstate(mode):
        loss = linalg.slogdet(singular).logabsdet.sum()
    with errstate("raise"):
        loss.backward()
    assert singular.grad.isnan().all(dim=(1, 2)).tolist() == [False, True]


def test_the_backward_pass_reports_if_its_call_would(singular):
    message = r"^derivative of slogdet: matrix \[1\] is singular"
    with errstate("raise"):
        loss = linalg.slogdet(singular).logabsdet.sum()
    with pytest.raises(LinAlgError, match=message):
        loss.backward()
    with pytest.raises(LinAlgError, match=message), errstate("defer"):
        linalg.slogdet(singular).logabsdet.sum().backward()
    assert singular.grad[1].isnan().all()


def test_the_backward_pass_of_an_ex_function_never_raises(singular):
    with errstate("raise"):
        linalg.solve_ex(singular, singular.detach()).result[0].sum().backward()
    assert singular.grad.isfinite().all()


def test_a_checkpoint_repeats_a_failure_quietly(singular):
    with errstate("nan"):
        inverse = checkpoint(linalg.inv, singular, use_reentrant=False)
    inverse[0].sum().backward()
    assert singular.grad.tolist() == [[[-1, -1], [-1, -1]], [[0, 0], [0, 0]]]
