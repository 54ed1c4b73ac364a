"""torch.func, and the other ways in which torch looks at a call."""

from itertools import product

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functionalize, grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from xla_linalg import linalg

from ..support.calls import CALLS, directly, outputs
from .cases import CASES, LARGE, PLAIN, named, on_devices, rules_on_one_route

pytestmark = on_devices


def stacked(results):
    return tuple(torch.stack(parts) for parts in zip(*results, strict=True))


def gradients(loss, tensors):
    return torch.autograd.grad(loss(*tensors), tensors)


@pytest.mark.parametrize("case", CASES, ids=str)
@rules_on_one_route
def test_vmap_over_any_operand_and_axis_is_a_loop(target, case):
    first, second = (case.tensors(target, "complex128", False, seed) for seed in (0, 5))
    for place in range(len(first)):
        before, after, both = first[:place], first[place + 1 :], (first[place], second[place])

        def function(x, before=before, after=after):
            return case(*before, x, *after)

        assert_close(vmap(function, in_dims=1)(torch.stack(both, 1)), stacked(map(function, both)))


@pytest.mark.parametrize("case", PLAIN + LARGE, ids=str)
@rules_on_one_route
def test_grad_inside_and_outside_vmap(target, case):
    samples = [case.tensors(target, "float64", seed=seed) for seed in (0, 5)]
    expected = stacked(gradients(case.loss, sample) for sample in samples)
    batch, places = stacked(samples), tuple(range(len(case.shapes)))
    assert_close(vmap(grad(case.loss, places))(*batch), expected)
    assert_close(grad(lambda *x: vmap(case.loss)(*x).sum(), places)(*batch), expected)
    assert_close(gradients(lambda *x: vmap(case.loss)(*x).sum(), batch), expected)


@pytest.mark.parametrize("case", PLAIN + LARGE, ids=str)
@rules_on_one_route
def test_both_modes_nest_in_any_order(target, case):
    points, directions = (case.tensors(target, "float64", False, seed) for seed in (0, 5))

    def along_a_line(t):
        return case.loss(*(x + t * d for x, d in zip(points, directions, strict=True)))

    zero = points[0].new_zeros(())
    expected = torch.autograd.functional.hessian(along_a_line, zero)
    assert expected != 0
    for outer, inner in product((jacfwd, jacrev), repeat=2):
        assert_close(outer(inner(along_a_line))(zero), expected)


@pytest.mark.parametrize("order", [0, 1, 3, 1.5, -1])
def test_a_norm_of_any_order_maps_with_its_gradient(target, order):
    x = target.put([[3.0, -4.0, 1.0], [2.0, 0.5, -1.0]])
    for transform in (vmap, lambda f: vmap(grad(f))):
        ours, theirs = (
            transform(lambda x, f=f: f(x, ord=order))(x)
            for f in (linalg.vector_norm, torch.linalg.vector_norm)
        )
        assert_close(ours, theirs)


@pytest.mark.parametrize("name", ["inv", "det", "eigvalsh", "svdvals", "pinv", "cond"])
def test_jacobians_and_hessians_are_torchs(target, name):
    (x,) = named(name)[0].tensors(target, "float64", False)
    for transform in (jacrev, jacfwd, hessian):
        ours, theirs = (
            transform(lambda x, f=f: f(x + x.mT))(x)
            for f in (getattr(linalg, name), getattr(torch.linalg, name))
        )
        assert_close(ours, theirs)


@pytest.mark.parametrize("case", named("inv", "solve", "eigh"), ids=str)
def test_batched_gradients_can_be_differentiated(target, case):
    tensors = case.tensors(target, "float64")

    def size_of_jacobian(vectorize):
        jacobian = torch.autograd.functional.jacobian(case, tensors, True, vectorize=vectorize)
        return jacobian[0][0].square().sum()

    assert_close(*(torch.autograd.grad(size_of_jacobian(v), tensors) for v in (True, False)))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("case", named("inv_slogdet", "solve-large", "eigvalsh", "lstsq"), ids=str)
def test_checkpointing(target, case, reentrant):
    tensors = case.tensors(target, "float64")
    checkpoint(case.loss, *tensors, use_reentrant=reentrant).backward()
    assert_close(tuple(x.grad for x in tensors), gradients(case.loss, tensors))


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_meta_and_fake_tensors_give_the_real_layout(target, call):
    def layouts(tensors):
        return [(y.shape, y.stride(), y.dtype) for y in outputs(call.on(directly, tensors))]

    tensors = [target.put(x) for x in call.arrays((2,), 3, "complex64")]
    expected = layouts(tensors)
    assert layouts([x.to("meta") for x in tensors]) == expected
    with torch._subclasses.FakeTensorMode() as mode:
        assert layouts([mode.from_tensor(x) for x in tensors]) == expected


@pytest.mark.parametrize("case", PLAIN + LARGE, ids=str)
def test_no_derivative_reads_a_value(target, case):
    """A meta tensor has none to read, and on a GPU reading one would be a sync."""
    tensors = [x.to("meta") for x in case.tensors(target, "complex64")]
    assert [g.shape for g in gradients(case.loss, tensors)] == list(case.shapes)
    assert jvp(case.loss, tuple(tensors), tuple(tensors))[1].shape == ()


def test_inference_mode_and_parameters(target):
    (x,) = named("inv")[0].tensors(target, "float32", False)
    expected, parameter = linalg.inv(x), torch.nn.Parameter(x)
    with torch.inference_mode():
        assert torch.equal(linalg.inv(parameter), expected)
        assert torch.equal(vmap(linalg.inv)(x.clone()), expected)
    linalg.slogdet(parameter).logabsdet.sum().backward()
    assert_close(parameter.grad, expected.mT)


def test_a_tensor_without_a_tangent_gives_none(target):
    (x,) = named("inv")[0].tensors(target, "float64", False)
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(linalg.inv(x)).tangent is None
        assert (
            forward_ad.unpack_dual(linalg.matrix_rank(forward_ad.make_dual(x, x))).tangent is None
        )


def test_functionalize_raises(target):
    (x,) = named("qr-tall")[0].tensors(target, "float64", False)
    with pytest.raises(RuntimeError, match="Functionalize"):
        functionalize(linalg.qr)(x)
