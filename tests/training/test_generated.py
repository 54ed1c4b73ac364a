"""The values and the gradients that generated kernels give for single calls."""

import numpy as np
import pytest
import torch

from xla_linalg import errstate, fuse, linalg
from xla_linalg_backends.core.ops.spectral.generalized import SORT_PENCIL
from xla_linalg_backends.torch import BACKEND

from ..digits import test_exponential as digits
from ..fusion.reference import without_kernels
from ..support import targets
from ..support.calls import CALLS, assert_close, directly, outputs
from ..support.families import DTYPES, gaussian, invertible, well_conditioned
from .cases import CASES, named, on_kernels
from .launches import COMPOSITES, THIN, launches

GENERATES = True
LARGE_PENCILS = [("float32", 33), ("complex128", 100), ("float64", 181), ("float32", 190)]


@targets.only(["torch-cuda-kernels"])
@pytest.mark.parametrize(("n", "dtype"), [(24, "float32"), (32, "float32"), (28, "float64")])
def test_a_large_pencil_in_rolled_loops(target, n, dtype):
    x = gaussian((2, 37, n, n), dtype)
    a, b = x @ x.mT / n + np.eye(n, dtype=dtype)
    w, v = map(target.get, linalg.eigh_generalized(target.put(a), target.put(b)))
    assert "ROLLED(chunk" in target.launched[-1].source.body
    bound = 30 * n * np.finfo(dtype).eps
    np.testing.assert_allclose(v.mT @ b @ v - np.eye(n), 0, atol=bound)
    np.testing.assert_allclose(a @ v, b @ v * w[:, None], atol=bound)


@targets.only(["torch-cpu-library", "torch-cpu-simd", "torch-host-kernels", "torch-cuda-kernels"])
@targets.repeats(lambda target, order, dtype: "host" in target and (order, dtype) != (3, "float32"))
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("order", [2, 3, 4, 0.5, -1, np.inf])
def test_the_gradient_of_a_norm_is_right_at_any_scale(target, order, dtype):
    """The short vectors are each a problem, and the long ones take passes."""
    scales = np.float32([1, 0, 1e-37 if "complex" in dtype else 1e-42, 1e-37, 5e37, 1])
    weights = target.put(np.float32([1, 1, 1, 1e-9, 1e9, 1]))

    def loss(x):
        return (linalg.vector_norm(x, axis=-1, ord=order) * weights).sum()

    for length in (5, 200):
        x = gaussian((6, length), dtype) * scales[:, None]
        x[5, :4] = 1e-30, 1e30, 1e30, 0 if order > 0 else 1
        x = target.put(x).requires_grad_()
        wide = x.detach().to(torch.complex128 if x.is_complex() else torch.float64)
        (expected,) = torch.autograd.grad(
            torch.linalg.vector_norm(wide.requires_grad_(), order, -1), wide, weights.double()
        )
        expected = expected.nan_to_num().to(x.dtype)
        found = [torch.autograd.grad(function(x), x)[0] for function in (loss, fuse(loss))]
        for gradient in *found, torch.func.grad(loss)(x):
            torch.testing.assert_close(gradient, expected, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize(
    ("target", "dtype", "n"),
    [targets.parameter("torch-host-kernels", "float32", n) for n in (3, 17)]
    + [targets.parameter("torch-cpu-simd", "float32", 3)]
    + targets.collected(
        [
            targets.parameter("torch-cuda-kernels", x, n)
            for x in ("float32", "float64")
            for n in (12, 17, 32)
        ]
    ),
    indirect=["target"],
)
def test_each_entry_of_the_gradient_of_matrix_exp(target, dtype, n):
    a, weights, exact, peer_errors = digits.gradient_cases(dtype)
    x, weights = (target.put(np.pad(y, ((0, 0), (0, n - 3), (0, n - 3)))) for y in (a, weights))
    (gradient,) = torch.autograd.grad(linalg.matrix_exp(x.requires_grad_()), x, weights)
    assert launches(target)[-1] == "fused" + "_matrix_exp_backward" * (not target.is_simd)
    errors = digits.errors(target.get(gradient)[:, :3, :3], exact)
    digits.assert_within_a_digit(errors, peer_errors, dtype)


@pytest.mark.parametrize(
    ("target", "dtype", "n"),
    [
        targets.parameter("torch-host-kernels", "float32", 17),
        *targets.collected([targets.parameter("torch-cuda-kernels", x, 32) for x in DTYPES]),
    ],
    indirect=["target"],
)
def test_the_gradient_of_a_large_logarithm(target, dtype, n):
    """The exponential undoes it. The second matrix fails, and the loss leaves it out."""
    a = well_conditioned((3, n, n), dtype) + invertible((3, n, n), dtype) / 16
    weights = gaussian(a.shape, dtype, 1)
    a[1] = weights[1] = 0
    x = target.put(a).requires_grad_()
    with errstate("nan"):
        y = linalg.logm(x)
    again = y.detach().nan_to_num().requires_grad_()
    (incoming,) = torch.autograd.grad(again.matrix_exp(), again, target.put(weights).to(y.dtype))
    (gradient,) = torch.autograd.grad(y, x, incoming)
    assert launches(target)[-1] == "fused_logm_with_form_backward"
    assert_close(target.get(gradient), weights)


@targets.only(["torch-cpu-simd", "torch-cuda-kernels"])
@pytest.mark.parametrize("shape", [(100, 10), (5, 70), (33, 31)], ids=str)
@pytest.mark.parametrize("name", THIN)
def test_the_gradient_of_a_thin_matrix(target, name, shape):
    x = target.put(gaussian((5, *shape), "float64")).requires_grad_()
    found, expected = (torch.autograd.grad(f(x).sin().sum(), x) for f in THIN[name])
    torch.testing.assert_close(found, expected)


@on_kernels
def test_a_composite_has_higher_derivatives(target):
    """The first composite saves its operand, and the second does not need to."""
    (x,) = named("trace")[0].tensors(target, "float64")
    with errstate("nan"):
        for function in (linalg.matrix_norm, linalg.trace):
            assert type(function(x).grad_fn).__name__ == "XlaLinalgCompositeBackward"
            assert torch.autograd.gradcheck(function, x, fast_mode=True, check_batched_grad=True)
            assert torch.autograd.gradgradcheck(function, x, fast_mode=True)


@on_kernels
@pytest.mark.parametrize("call", [x for x in CALLS if x.name in COMPOSITES], ids=str)
def test_a_composite_agrees_with_its_parts(target, call):
    arrays = [*map(target.put, call.arrays((37,), 4, "complex64"))]
    found = outputs(call.on(directly, arrays))
    assert launches(target) == [f"fused_{call.name}"]
    with without_kernels():
        expected = outputs(call.on(directly, arrays))
    if call.name == "eigh_generalized":  # Each vector has a phase of its own.
        found, expected = ((w, v.abs()) for w, v in (found, expected))
    for y, reference in zip(map(target.get, found), map(target.get, expected), strict=True):
        np.testing.assert_allclose(y, reference, 0, 1e-4 * abs(reference).max(), strict=True)


@pytest.mark.parametrize(
    ("target", "dtype", "n"),
    [
        targets.parameter("torch-host-kernels", "complex64", 35),
        *targets.collected([targets.parameter("torch-cuda-kernels", *x) for x in LARGE_PENCILS]),
    ],
    indirect=["target"],
)
def test_a_large_pencil_is_sorted_by_generated_code(target, dtype, n):
    """The second is in mixed units, and the upper triangles are not to be read."""
    a, b = (well_conditioned((3, n, n), dtype, seed) for seed in range(2))
    units = np.random.default_rng(0).permutation(np.geomspace(1e-3, 1e3, n))
    a[1] *= np.outer(units, units)
    order = np.tile(np.arange(n), (3, 1))
    order[1] = np.argsort(a[1].diagonal().real / b[1].diagonal().real)
    lower = [target.put(np.where(np.tri(n, dtype=bool), x, np.nan)) for x in (a, b)]
    *found, places = map(target.get, BACKEND.run(SORT_PENCIL, *lower)[0])
    assert launches(target) == ["fused_sort_pencil"] or n > 181
    np.testing.assert_array_equal(places, np.argsort(order))
    for y, x in zip(found, (a, b), strict=True):
        assert_close(y, np.stack([x[k][np.ix_(own, own)] for k, own in enumerate(order)]), ulps=1)


@pytest.mark.parametrize(
    ("target", "case"),
    [targets.parameter("torch-host-kernels", x) for x in named("svd", "logmh", "polar", "funmh")]
    + targets.collected([targets.parameter("torch-cuda-kernels", x) for x in CASES]),
    indirect=["target"],
    ids=str,
)
def test_it_agrees_with_the_rule(target, case):
    def gradients():
        tensors = case.tensors(target, "float64")
        return [*map(target.get, torch.autograd.grad(case.loss(*tensors), tensors))]

    with errstate("nan"):
        found = gradients()
    with without_kernels():
        for g, expected in zip(found, gradients(), strict=True):
            np.testing.assert_allclose(g, expected, 1e-9, 1e-10, strict=True)


@on_kernels
@pytest.mark.parametrize(
    ("dtype", "n", "with_log"),
    [("complex64", 4, True), ("float64", 13, True), ("float32", 3, False)],
)
def test_a_failed_matrix_that_the_loss_leaves_out_gets_zero(target, dtype, n, with_log):
    a, weights = invertible((35, n, n), dtype), gaussian((35, n, n), dtype, seed=1)
    logs = gaussian(35, a.real.dtype)
    a[5], weights[5], logs[5] = 0, 0, 0
    weights[6] = 0
    x = target.put(a).requires_grad_()
    with errstate("nan"):
        results = linalg.inv_slogdet(x)[::2] if with_log else [linalg.inv(x)]
    incoming = [target.put(weights).mH, target.put(logs)][: len(results)]
    target.launched.clear()
    (generated,) = torch.autograd.grad(results, x, incoming, retain_graph=True)
    assert launches(target) == ["fused_inv_slogdet_backward" if with_log else "fused_inv_backward"]
    with without_kernels():
        (by_parts,) = torch.autograd.grad(results, x, incoming, create_graph=True)
    assert by_parts.requires_grad
    assert_close(target.get(generated), target.get(by_parts))
    np.testing.assert_array_equal(target.get(generated[5]), 0)


@targets.only(["torch-cpu-simd"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_gradient_of_pinv_may_meet_any_rank_in_one_batch(target, dtype):
    a = well_conditioned((40, 3, 3), dtype)
    a[1], a[2, :, 0], a[20, 2], a[21], a[22] = 0, 0, a[20, 1], a[21] * 1e-12, a[22] * 1e12
    a[39, 0] *= 1e-3
    x, cotangent = target.put(a).requires_grad_(), target.put(gaussian(a.shape, dtype))
    inverse = linalg.pinv(x)
    target.launched.clear()
    (found,) = torch.autograd.grad(inverse, x, cotangent)
    assert len(target.launched) == 1
    wide = x.to(torch.complex128 if x.is_complex() else torch.float64)
    (expected,) = torch.autograd.grad(torch.linalg.pinv(wide, rtol=1e-6), x, cotangent.to(wide))
    errors, sizes = (y.abs().amax((1, 2)) for y in (found - expected, expected))
    assert (errors <= 10_000 * torch.finfo(x.dtype).eps * sizes).all()
