"""What a failed matrix does to gradients."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from xla_linalg import LinAlgError, errstate, linalg, namespace

from ..support import targets
from ..support.calls import FALLIBLE, ON_SCHUR_FORMS, Call, directly, outputs
from ..support.transforms import autograd, grad, like, vmap
from .cases import DEVICES, in_torch_and_jax

TARGETS = DEVICES
SINGULAR = np.array([np.eye(2), np.ones((2, 2))])

WITH_PIVOTS = [call for call in FALLIBLE if "solve" in call.name or "inv" in call.name]
WITH_PIVOTS = [call for call in WITH_PIVOTS if call.name not in ON_SCHUR_FORMS]
WITH_PIVOTS += [Call("cholesky", "h"), Call("slogdet"), Call("qr"), Call("cond", extra=(1,))]
# These multiply a failed matrix, which at the larger order is left to XLA.
MULTIPLY = ("cholesky_inverse", "lstsq", "matrix_power", "polar")


def gradients(target, call, used, *points):
    """Differentiate a loss that masks, straight after the call, the matrices that it leaves out."""

    def loss(*arrays):
        with errstate("nan"):
            results = [y for y in outputs(call.on(directly, arrays)) if "int" not in str(y.dtype)]
        xp, kept = namespace(*arrays), like(arrays[0], used) != 0
        masked = [xp.where(kept.reshape(-1, *[1] * (y.ndim - 1)), y, 1) for y in results]
        return sum((y * y.conj()).real.sum() for y in masked)

    gradient = autograd(loss, tuple(range(len(call.operands))))
    return [target.evaluate(gradient, *arrays) for arrays in points]


@in_torch_and_jax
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
@targets.repeats(
    lambda target, call, n, **_: "jax" in target and (n > 32) != (call.name in MULTIPLY)
)
def test_a_masked_failure_gets_zero_and_spoils_nothing(target, call, bad, n):
    good, *others = call.arrays((3,), n, "complex128")
    spoiled, used = good.copy(), np.array([True, False, True])
    spoiled[1] = bad
    result, expected = gradients(target, call, used, [spoiled, *others], [good, *others])
    assert_close(result, expected)
    assert not result[0][1].any()


@in_torch_and_jax
@pytest.mark.parametrize("name", ["inv", "det", "slogdet", "cholesky", "eigvalsh", "svd", "pinv"])
def test_a_failure_that_the_loss_uses_gets_nan_alone(target, name):
    call = Call(name, "h")
    (a,) = call.arrays((3,), 3, "float64")
    a[1, 0, 0] = np.nan
    ((gradient,),) = gradients(target, call, np.ones(3, bool), [a])
    is_read = np.tri(3, dtype=bool) | (target.library != "jax")
    assert np.isnan(gradient[1, is_read]).all()
    assert np.isfinite(gradient[::2]).all()


@in_torch_and_jax
def test_the_mask_works_under_transforms_and_compilation(target):
    def loss(x):
        inverse, info = linalg.inv_ex(x)
        return target.xp.where((info == 0)[..., None, None], inverse, 0).sum()

    ways, x = [vmap(grad(loss))], np.array([np.eye(2), np.zeros((2, 2))])
    if target.library == "torch":
        ways.append(autograd(torch.compile(loss, fullgraph=True, backend="aot_eager")))
    for way in ways:
        assert target.evaluate(way, x).tolist() == [[[-1, -1], [-1, -1]], [[0, 0], [0, 0]]]


@pytest.fixture
def singular(target):
    return target.put(SINGULAR).requires_grad_()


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


@in_torch_and_jax
def test_the_backward_pass_of_an_ex_function_never_raises(target):
    gradient = autograd(lambda a, b: linalg.solve_ex(a, b).result[0].sum())
    with errstate("raise"):
        assert np.isfinite(target.evaluate(gradient, SINGULAR, SINGULAR)).all()


def test_a_checkpoint_repeats_a_failure_quietly(singular):
    with errstate("nan"):
        inverse = checkpoint(linalg.inv, singular, use_reentrant=False)
    inverse[0].sum().backward()
    assert singular.grad.tolist() == [[[-1, -1], [-1, -1]], [[0, 0], [0, 0]]]
