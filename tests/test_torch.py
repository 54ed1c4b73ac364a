"""Gradients, transforms and precision switches."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

from xla_linalg import LinAlgError, explain, linalg

from .support import targets
from .support.calls import CALLS, Call, assert_close, directly, outputs
from .support.families import invertible

pytestmark = targets.only(["torch-cpu-library", "torch-host-kernels", "torch-cuda-kernels"])

DIFFERENTIABLE = [call for call in CALLS if call.name != "matrix_rank"]


def smooth_loss(call, *arrays):
    """Reduce the results to a number that does not depend on the phases of singular vectors."""
    if "h" in call.operands:
        arrays = [arrays[0] + arrays[0].mH]
    results = [y for y in outputs(call.on(directly, arrays)) if y.dtype != torch.int32]
    if call.name in ("svd", "eig", "eigh"):
        results = [y.abs() for y in results]
    return sum((y.real**3 + (y * 1j).real).sum() for y in results)


@pytest.mark.parametrize("call", [c for c in DIFFERENTIABLE if c.name != "geqrf"], ids=str)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradients_are_right(target, call, dtype):
    arrays = [target.put(x).requires_grad_() for x in call.arrays((2,), 3, dtype)]
    forward = call.name != "ormqr"
    assert torch.autograd.gradcheck(
        lambda *arrays: smooth_loss(call, *arrays), arrays, check_forward_ad=forward, fast_mode=True
    )


def test_derivatives_that_torch_lacks_raise(target):
    a, _ = map(target.put, Call("orgqr", "ft").arrays((), 3, "float64"))
    with pytest.raises(NotImplementedError, match="geqrf"):
        linalg.geqrf(a.requires_grad_()).reflectors.sum().backward()


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("a", "cofactors"),
    [
        ([[2, 6], [1, 3]], [[3, -1], [-6, 2]]),
        ([[0, 0], [0, 0]], [[0, 0], [0, 0]]),
        (np.eye(2) * 2.0**-100, np.eye(2) * 2.0**-100),
        (np.eye(2) * 2.0**100, np.eye(2) * 2.0**100),
    ],
)
def test_the_gradient_of_det_is_the_cofactors_even_where_det_is_not_in_range(
    target, dtype, a, cofactors
):
    x = target.put(np.array([a, np.eye(2)], dtype)).requires_grad_()
    (gradient,) = torch.autograd.grad(linalg.det(x).real.sum(), x)
    scale = np.abs(cofactors).max() or 1
    assert_close(target.get(gradient)[0] / float(scale), np.divide(cofactors, scale).astype(dtype))
    assert_close(target.get(gradient)[1], np.eye(2, dtype=dtype))


@pytest.mark.parametrize("a", [np.eye(3), np.ones((3, 3)), [[1, 2, 3], [0, 1, 5], [2, 4, 6]]])
def test_the_hessian_of_det(target, a):
    def triple_product(x):
        return torch.linalg.cross(x[0], x[1]) @ x[2]

    x = target.put(np.array(a, float))
    expected = torch.func.hessian(triple_product)(x)
    torch.testing.assert_close(torch.autograd.functional.hessian(linalg.det, x), expected)
    torch.testing.assert_close(torch.func.hessian(linalg.det)(x), expected)
    torch.testing.assert_close(torch.func.jacfwd(torch.func.jacfwd(linalg.det))(x), expected)


@pytest.mark.parametrize("name", ["det", "slogdet", "solve"])
def test_jvp_of_jvp(target, name):
    a, v = (target.put(invertible((3, 3), "float64", seed)) for seed in (1, 2))
    w = torch.linalg.solve(a, v)
    function, expected = {
        "det": (linalg.det, torch.det(a) * (w.trace() ** 2 - (w @ w).trace())),
        "slogdet": (lambda x: linalg.slogdet(x).logabsdet, -(w @ w).trace()),
        "solve": (lambda x: linalg.solve(x, v), 2 * w @ w @ w),
    }[name]

    def derivative(f):
        return lambda x: torch.func.jvp(f, (x,), (v,))[1]

    torch.testing.assert_close(derivative(derivative(function))(a), expected)


@pytest.mark.parametrize("call", DIFFERENTIABLE, ids=str)
@pytest.mark.parametrize(("batch", "n", "dtype"), [((0,), 3, "float32"), ((2,), 3, "float16")])
def test_no_input_loses_its_gradient(target, call, batch, n, dtype):
    arrays = [
        target.put(x.astype(dtype)).requires_grad_() for x in call.arrays(batch, n, "float32")
    ]
    assert outputs(call.on(directly, arrays))[0].requires_grad


def test_one_tracked_operand_is_enough(target):
    a = target.put(invertible((2, 3, 3), "float64"))
    b = torch.nn.Parameter(torch.ones_like(a))
    assert linalg.solve(a, b).requires_grad
    assert not target.launched
    with torch.no_grad():
        target.call(linalg.solve, a, b)


def test_each_repeat_of_an_expanded_tensor_gets_its_gradient(target):
    a = target.put(invertible((3, 3), "float64")).expand(4, 3, 3).requires_grad_()
    b = torch.ones_like(a)
    ours, theirs = (
        torch.autograd.grad(f(a, b).sum(), a) for f in (linalg.solve, torch.linalg.solve)
    )
    torch.testing.assert_close(ours, theirs)


def test_gradients_at_zero_and_at_the_identity_are_finite(target):
    for function, x in ((linalg.vector_norm, np.zeros(3)), (linalg.pinv, np.eye(3))):
        x = target.put(x).requires_grad_()
        assert torch.autograd.grad(function(x).sum(), x)[0].isfinite().all()


@pytest.mark.parametrize("name", ["inv", "det", "cholesky", "eigvalsh", "svdvals", "pinv"])
def test_transforms_see_the_call(target, name):
    (a,) = map(target.put, Call(name, "h").arrays((2,), 3, "float64"))
    for transform in (torch.func.vmap, torch.func.jacrev, torch.func.jacfwd):
        ours, theirs = (transform(getattr(module, name))(a) for module in (linalg, torch.linalg))
        torch.testing.assert_close(ours, theirs)
    with forward_ad.dual_level():
        dual = getattr(linalg, name)(forward_ad.make_dual(a, a))
        assert forward_ad.unpack_dual(dual).tangent.abs().sum() > 0


def test_a_failure_under_grad_is_reported_as_usual(target):
    a = target.put(np.zeros((2, 2)))
    if target.on_gpu:
        assert torch.func.vjp(linalg.inv, a)[0].isnan().all()
    else:
        with pytest.raises(LinAlgError, match="singular"):
            torch.func.vjp(linalg.inv, a)


def test_meta_tensors_give_shapes(target):
    x = torch.empty(5, 3, 3, device="meta")
    assert linalg.solve(x, x[0, 0]).shape == (5, 3)


def test_inference_mode_and_bfloat16(target):
    with torch.inference_mode():
        x = target.put(invertible((2, 3, 3), "float32")).bfloat16()
        assert torch.equal(linalg.inv(x), linalg.inv(x.float()).bfloat16())


@contextmanager
def lowered_precision(device):
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16):
            yield
            assert torch.is_autocast_enabled(device.type)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("n", [4, 64])
@pytest.mark.parametrize(
    "call",
    [call for call in CALLS if call.name not in ("matmul", "tensordot", "vecdot", "cross")],
    ids=str,
)
def test_precision_switches_do_not_reach_us(target, call, n):
    arrays = [target.put(x) for x in call.arrays((2,), n, "float32")]
    expected = call.on(target.call, arrays)
    with lowered_precision(arrays[0].device):
        assert_close(call.on(target.call, arrays), expected)


@pytest.mark.parametrize(
    "call",
    [
        Call("inv"),
        Call("solve", "ab"),
        Call("slogdet"),
        Call("det"),
        Call("cholesky", "h"),
        Call("matrix_power", extra=(3,)),
        Call("pinv"),
    ],
    ids=str,
)
def test_precision_switches_do_not_reach_the_backward_pass(target, call):
    arrays = [target.put(x).requires_grad_() for x in call.arrays((2,), 48, "float32")]

    def gradient():
        return target.get(
            torch.autograd.grad(outputs(call.on(directly, arrays))[-1].sum(), arrays)[0]
        )

    expected = gradient()
    with lowered_precision(arrays[0].device):
        assert_close(gradient(), expected)


def test_products_follow_autocast(target):
    x = target.put(invertible((2, 3, 3), "float32"))
    assert linalg.matmul(x, x).dtype == torch.float32
    with torch.autocast(x.device.type, torch.bfloat16):
        assert explain(linalg.matmul, x, x).route == "torch:matmul"
        assert linalg.matmul(x, x).dtype == torch.bfloat16
        assert linalg.tensordot(x, x[0], axes=1).dtype == torch.bfloat16
