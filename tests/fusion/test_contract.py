"""What holds for a single call holds for a fused one. A few steps serve, to spare builds."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import xla_linalg
from xla_linalg import LinAlgError, errstate, explain, fuse

from ..support import targets
from ..support.families import gaussian
from .reference import without_kernels

TARGETS = [*targets.KERNELS, "numpy-cpu-baseline", "torch-cpu-simd"]
on_torch = targets.only(["torch-cpu-simd", "torch-host-kernels", "torch-cuda-kernels"])


def step(a, x, shift, scale=0.5):
    """`shift` is shared by the batch."""
    xp = xla_linalg.namespace(a, x)
    y = xp.linalg.solve(a + shift, x)
    return y * scale, xp.sum(xp.sin(y) * x, axis=(-2, -1))


def loss(a, x, shift):
    return xla_linalg.namespace(a).mean(step(a, x, shift)[1])


def inputs(*batch, seed=0):
    a, x = (gaussian((*batch, 3, k), "float64", seed + k) for k in (3, 1))
    return a, x, 8 * np.eye(3) + 0.25


def by_numpy(a, x, shift, scale=0.5):
    y = np.linalg.solve(a + shift, x)
    return y * scale, np.sum(np.sin(y) * x, axis=(-2, -1))


def assert_same(target, found, expected):
    for y, reference in zip(found, expected, strict=True):
        reference = target.get(reference) if torch.is_tensor(reference) else reference
        np.testing.assert_allclose(target.get(y), reference, 1e-11, 1e-13, strict=True)


def sums(target):
    return ["batch_sum"] * target.sum_launches


def launches(target):
    """Return the kinds of the kernels that ran since the last look."""
    entries = [x.source.entry if hasattr(x, "source") else "call" for x in target.launched]
    target.launched.clear()
    return [x.removeprefix("xla_linalg_").removesuffix("_float64") for x in entries]


@pytest.mark.parametrize("batch", [(), (1,), (37,), (5, 1, 7), (0,), (4, 0)], ids=str)
def test_any_batch_is_one_kernel(target, batch):
    arrays = inputs(*batch)
    assert_same(target, fuse(step)(*map(target.put, arrays)), by_numpy(*arrays))
    assert launches(target) == ["fused"] * (0 not in batch)


VIEWS = {
    "transposed": lambda xp, x: x.mT,
    "every other": lambda xp, x: x[::2],
    "unaligned": lambda xp, x: xp.reshape(xp.reshape(x, (-1,))[1:-8], (-1, 3, 3)),
    "repeated": lambda xp, x: xp.broadcast_to(x[3], x.shape),
    "reversed": lambda xp, x: xp.flip(x, axis=(0, 2)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_gives_the_bits_of_a_copy(target, view):
    a = VIEWS[view](target.xp, target.put(inputs(70)[0]))
    others, fused = [*map(target.put, inputs(len(a))[1:])], fuse(step)
    pairs = zip(fused(a, *others), fused(target.put(target.get(a)), *others), strict=True)
    for y, reference in pairs:
        np.testing.assert_array_equal(target.get(y), target.get(reference), strict=True)
    assert launches(target) == ["fused"] * 2


@on_torch
def test_lazy_conjugates_and_negatives(target):
    def scaled(z, r):
        return z * r + z.mT

    z = target.put(gaussian((9, 2, 2), "complex128")).requires_grad_()
    weights = target.put(gaussian((9, 2, 2), "complex128", 1)).conj()
    found, expected = (f(z.conj(), z.conj().imag) for f in (fuse(scaled), scaled))
    gradients = [torch.autograd.grad(y, z, weights)[0] for y in (found, expected)]
    assert_same(target, (found, gradients[0]), (expected, gradients[1]))
    assert launches(target) == ["fused"] * 2


def test_one_array_may_be_passed_twice(target):
    a, x, shift = inputs(37)
    a += shift
    first, second, fused = target.put(a), target.put(x), fuse(step)
    for other in (first, first, target.put(a + 1), first):
        assert_same(target, fused(first, second, other), by_numpy(a, x, target.get(other)))
    assert launches(target) == ["fused"] * 4


def test_a_new_batch_size_or_float_compiles_nothing(target):
    fused, fused_loss = fuse(step), fuse(loss)
    for count, scale in ((37, 0.5), (2, 1.0), (3, 0.0), (32, -7.25), (300, 1e30)):
        arrays = inputs(count)
        placed = [*map(target.put, arrays)]
        assert_same(target, fused(*placed, scale), by_numpy(*arrays, scale))
        assert_same(target, [fused_loss(*placed)], [by_numpy(*arrays)[1].mean()])
    assert target.is_simd or len({launch.source for launch in target.launched}) == 3
    assert launches(target) == ["fused", "fused", *sums(target)] * 5


def test_a_sum_over_the_batch_has_the_same_bits_in_every_run(target):
    arrays, fused = inputs(1_000_003 if target.on_gpu else 1100), fuse(loss)
    placed = [*map(target.put, arrays)]
    sums = [fused(*placed) for _ in range(3)]
    assert len({target.get(y).tobytes() for y in sums}) == 1
    assert_same(target, sums[:1], [by_numpy(*arrays)[1].mean()])
    assert explain(fused, *placed).kernels == 1 + target.sum_launches


def test_a_failed_matrix_fails_alone(target):
    a, x, shift = inputs(37)
    expected, failed = by_numpy(a, x, shift), [4, 36]
    a[4], a[36, 1, 2] = -shift, np.inf
    for y in expected:
        y[failed] = np.nan
    fused, placed = fuse(step), [*map(target.put, (a, x, shift))]
    with errstate("nan"):
        assert_same(target, fused(*placed), expected)
    assert launches(target) == ["fused"]
    for mode in ("raise", "defer"):
        with pytest.raises(LinAlgError, match=r"solve.*singular") as caught, errstate(mode):
            fused(*placed)
        assert caught.value.indices == tuple((k,) for k in failed)
        assert launches(target)[0] == "fused"  # The plain function may then raise the error.


def tensors(target, *batch):
    return [target.put(x).requires_grad_() for x in inputs(*batch)]


def gradients(function, arrays, **options):
    y, fit = function(*arrays)
    return torch.autograd.grad((y * y).sum() + (fit * fit).sum(), arrays, **options)


@on_torch
@pytest.mark.parametrize("batch", [(37,), (5, 1, 70), (0,)], ids=str)
def test_the_backward_pass_is_one_kernel_and_a_sum(target, batch):
    arrays = tensors(target, *batch)
    found = gradients(fuse(step), arrays)
    # An empty batch leaves only the zeros of the shared gradient to write.
    assert launches(target) == (["fused"] if 0 in batch else ["fused", "fused", *sums(target)])
    with without_kernels():
        assert_same(target, found, gradients(step, arrays))


@on_torch
def test_a_failed_matrix_that_the_loss_leaves_out_spoils_no_gradient(target):
    def masked(a, x, shift):
        y = xla_linalg.linalg.solve(a + shift, x)
        return torch.where(y.isnan(), 0, y).sum((-2, -1))

    a, _, shift = arrays = tensors(target, 37)
    a.data[4] = -shift.data
    with errstate("nan"):
        found = torch.autograd.grad(fuse(masked)(*arrays).sum(), arrays)
        assert launches(target) == ["fused", "fused", *sums(target)]
        with without_kernels():
            assert_same(target, found, torch.autograd.grad(masked(*arrays).sum(), arrays))
    assert all(g.isfinite().all() for g in found)


@on_torch
def test_an_input_that_was_overwritten_before_the_backward_pass_is_refused(target):
    a, x, shift = tensors(target, 37)
    y, _ = fuse(step)(a, x := x * 1, shift)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


@on_torch
def test_many_right_hand_sides_are_a_batch(target):
    def fit(factors, means, samples):
        offsets = (samples - means[:, None]).mT
        return xla_linalg.linalg.solve_triangular(factors, offsets, upper=False).square().sum(-2)

    def results(function, count):
        a, x, shift = inputs(5)
        arrays = a + shift, x[..., 0], gaussian((count, 3), "float64")
        arrays = [target.put(x).requires_grad_(k < 2) for k, x in enumerate(arrays)]
        y = function(*arrays)
        return y, *torch.autograd.grad(y.square().sum(), arrays[:2])

    fused, found, sources = fuse(fit), [], []
    for count in (70, 300):
        found.append(results(fused, count))
        sources.append([launch.source for launch in target.launched])
        assert {*launches(target)} == {"fused", *sums(target)}
    assert sources[0] == sources[1]
    failing = [*map(target.put, (np.eye(3) * np.arange(5)[:, None, None], np.ones((5, 3))))]
    with pytest.raises(LinAlgError, match="singular") as caught, errstate("raise"):
        fused(*failing, target.put(np.ones((70, 3))))
    assert caught.value.indices == ((0,),)
    assert launches(target)[0] == "fused"
    with without_kernels():
        for ys, count in zip(found, (70, 300), strict=True):
            assert_same(target, ys, results(fit, count))


def test_a_large_shared_matrix_is_factored_once(target):
    a, x = gaussian((17, 17), "float64") + 9 * np.eye(17), gaussian((9, 17, 1), "float64")
    fused, placed = fuse(lambda a, x: xla_linalg.linalg.solve(a, x) * x), [*map(target.put, (a, x))]
    with errstate("nan"):
        assert_same(target, [fused(*placed)], [np.linalg.solve(a, x) * x])
        assert "many problems share it" in explain(fused, *placed).reason
    assert launches(target) == ["fused"] * 2


def _second(f, arrays):
    first = gradients(f, arrays, create_graph=True)
    return torch.autograd.grad(sum(g.square().sum() for g in first), arrays)


def _batched_gradients(f, arrays):
    fit = f(*arrays)[1]
    return torch.autograd.grad(fit, arrays, torch.diag(fit.detach()), is_grads_batched=True)


def _dual(f, arrays):
    dual = torch.autograd.forward_ad
    with dual.dual_level():
        return [dual.unpack_dual(y).tangent for y in f(*(dual.make_dual(x, x * x) for x in arrays))]


TRANSFORMS = {
    "second derivatives": _second,
    "batched gradients": _batched_gradients,
    "dual numbers": _dual,
    "vmap": lambda f, xs: torch.func.vmap(f, (0, 0, None))(*xs),
    "jvp": lambda f, xs: torch.func.jvp(f, tuple(xs), tuple(x * x for x in xs))[1],
    "jacrev": lambda f, xs: torch.func.jacrev(f, 2)(*xs),
    "hessian": lambda f, xs: [torch.func.hessian(lambda x: f(xs[0], x, xs[2])[1].sum())(xs[1])],
    "checkpoint": lambda f, xs: gradients(lambda *ys: checkpoint(f, *ys, use_reentrant=False), xs),
    "compile": lambda f, xs: gradients(torch.compile(f, fullgraph=True, backend="aot_eager"), xs),
}


@on_torch
@pytest.mark.parametrize("name", TRANSFORMS)
def test_torchs_transforms(target, name):
    def by_torch(a, x, shift):
        y = torch.linalg.inv(a + shift) @ x
        return y * 0.5, (y.sin() * x).sum((-2, -1))

    arrays, fused = tensors(target, 5), fuse(step)
    gradients(fused, arrays)  # A warm function must notice the transform too.
    assert_same(target, TRANSFORMS[name](fused, arrays), TRANSFORMS[name](by_torch, arrays))


@pytest.mark.parametrize("put", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("reads_closure", [False, True])
def test_a_call_that_traces_does_not_keep_its_arrays(put, reads_closure):
    weights = put(np.ones(3))
    fused = fuse((lambda x, y: x * y * weights) if reads_closure else lambda x, y: x * y)
    x, y = put(np.ones((5, 3))), put(np.ones((5, 3)))
    kept = weakref.ref(x), weakref.ref(y)
    gc.disable()
    try:
        assert fused(x, y=y).sum() == 15
        del x, y
        assert all(ref() is None for ref in kept)
    finally:
        gc.enable()
