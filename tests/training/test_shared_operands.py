"""Generated kernels for calls whose batch shares an operand, or is summed over."""

import numpy as np
import pytest
import torch

from xla_linalg import errstate, linalg

from ..fusion.reference import without_kernels
from ..support import targets
from ..support.calls import assert_close
from ..support.families import DTYPES, gaussian
from .cases import on_kernels
from .launches import launches, steps_of

GENERATES = True


def einsum(subscripts):
    return lambda library, *arrays: library.einsum(subscripts, *arrays)


def tensordot(axes):
    return lambda library, a, b: (
        torch.tensordot(a, b, axes) if library is torch else linalg.tensordot(a, b, axes=axes)
    )


def along_columns(name):
    return lambda library, a, b: (
        getattr(torch.linalg, name)(a, b, dim=-2)
        if library is torch
        else getattr(linalg, name)(a, b, axis=-2)
    )


def norm(order, axis=None):
    return lambda library, x: (
        torch.linalg.vector_norm(x, order, axis)
        if library is torch
        else linalg.vector_norm(x, axis=axis, ord=order)
    )


@targets.only(["torch-cpu-simd", "torch-cuda-kernels"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (einsum("bi,bij,bj->b"), [(37, 3), (37, 3, 3), (37, 3)]),
        (einsum("...ij,jk,...lk->...il"), [(5, 7, 2, 3), (3, 3), (7, 2, 3)]),
        (einsum("bi,ij,bj->"), [(37, 3), (3, 2), (37, 2)]),
        (einsum("bii,b->bi"), [(37, 3, 3), (1,)]),
        (along_columns("vecdot"), [(37, 3, 2), (3, 1)]),
        (along_columns("cross"), [(37, 3, 2), (37, 3, 2)]),
        (tensordot(2), [(37, 3, 2), (3, 2, 4)]),
        (tensordot(([2, 0], [1, 0])), [(37, 2, 3), (37, 3, 4)]),
        *((norm(order), [(37, 3, 2)]) for order in (4, 1, 0.5, -3, np.inf)),
        (norm(3, (0, 2)), [(37, 3, 2)]),
    ],
)
def test_a_backward_pass_across_the_batch_is_one_launch(target, function, shapes, dtype):
    tensors = [target.put(gaussian(x, dtype, k)).requires_grad_() for k, x in enumerate(shapes)]
    y, expected = function(linalg, *tensors), function(torch, *tensors)
    weights = target.put(gaussian(tuple(y.shape), target.get(y).dtype, 9))
    target.launched.clear()
    found = torch.autograd.grad(y, tensors, weights)
    assert len([x for x in launches(target) if not x.startswith("batch_sum")]) == 1
    assert steps_of([y]) == ["XlaLinalgCompositeBackward"]
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(found, torch.autograd.grad(expected, tensors, weights))


def matmul(library, a, b):
    return library.matmul(a, b)


THIN_PRODUCTS = [
    (einsum("bi,ij->bj"), [(1037, 32), (32, 32)]),
    (einsum("bi,ji->bj"), [(77, 17), (30, 17)]),
    (einsum("bi,ij,bj->b"), [(37, 31), (31, 19), (37, 19)]),
    (einsum("bi,bj->ij"), [(300_000, 32), (300_000, 24)]),
    (einsum("bij,jk->bik"), [(37, 3, 32), (32, 32)]),
    (tensordot(1), [(37, 5, 30), (30, 10)]),
    (tensordot(([0], [0])), [(37, 9), (37, 31)]),
    (matmul, [(70, 1, 24, 20), (70, 3, 20, 1)]),
    (matmul, [(3, 1, 20, 24), (3, 70, 24, 2)]),
]


@pytest.mark.parametrize(
    ("target", "function", "shapes", "dtype"),
    [
        targets.parameter("torch-host-kernels", matmul, [(7, 1, 34, 8), (7, 3, 8, 2)], "float32"),
        *targets.collected(
            [
                targets.parameter("torch-cuda-kernels", function, shapes, dtype)
                for function, shapes in THIN_PRODUCTS
                for dtype in (DTYPES if function is matmul else ["float32"])
            ]
        ),
    ],
    indirect=["target"],
)
def test_a_sum_of_thin_products_is_one_launch(target, function, shapes, dtype):
    tensors = [target.put(gaussian(x, dtype, k)).requires_grad_() for k, x in enumerate(shapes)]
    wide = [x.to(torch.promote_types(x.dtype, torch.float64)) for x in tensors]
    y, expected = function(linalg, *tensors), function(torch, *wide)
    weights, count = target.put(gaussian(tuple(y.shape), dtype, 9)), len(target.launched)
    found = torch.autograd.grad(y, tensors, weights)
    assert any("store_product" in x.source.body for x in target.launched)
    assert len([x for x in launches(target)[count:] if not x.startswith("batch_sum")]) == 1
    gradients = torch.autograd.grad(expected, tensors, weights.to(expected))
    for x, reference in zip((y, *found), (expected.to(y), *gradients), strict=True):
        assert_close(target.get(x), target.get(reference))


@on_kernels
@pytest.mark.parametrize(
    ("a", "b", "is_generated"),
    [
        ((), (37,), True),
        ((5, 1), (5, 7), True),
        ((7,), (5, 7), True),
        ((5, 1), (7,), False),  # Neither sum lies within the other.
    ],
    ids=str,
)
def test_the_gradient_of_a_shared_operand_is_summed(target, a, b, is_generated):
    shapes = (*a, 2, 3), (*b, 3, 3)
    tensors = [target.put(gaussian(shape, "float64")).requires_grad_() for shape in shapes]
    y = linalg.matmul(*tensors)
    weights = target.put(gaussian(tuple(y.shape), "float64", 1))
    found = torch.autograd.grad(y, tensors, weights)
    assert ("fused_matmul_backward" in launches(target)) == is_generated
    torch.testing.assert_close(found, torch.autograd.grad(torch.matmul(*tensors), tensors, weights))


def test_a_batch_of_one_shares_an_operand_as_a_longer_one_does(planned):
    for count in (600, 1):
        a, b = (torch.ones(x, requires_grad=True) for x in ((4, 3), (count, 4, 2)))
        for y in (linalg.lstsq(a, b)[0], linalg.solve(a.mT @ a, b[:, 1:].clone())):
            y.backward(torch.ones_like(y))
    sources = [x.source for x in planned.launched if "fused" in x.source.entry]
    assert sources[: len(sources) // 2] == sources[len(sources) // 2 :]


def test_a_shared_matrix_is_not_factored_for_each_problem(planned):
    """In a short batch it is, since that takes less time than the launches of the parts."""
    for count in (9, 600):
        linalg.lstsq(torch.ones(2, 32, 32), torch.ones(count, 2, 32, 1), rtol=torch.ones(2))
        assert ("fused_lstsq" in launches(planned)) == (count == 9)


def test_the_largest_shared_least_squares_has_one_backward_kernel(planned):
    a, b = (torch.ones(x, dtype=torch.complex128) for x in ((32, 32), (600, 32, 2)))
    outputs = linalg.lstsq(a.requires_grad_(), b.requires_grad_())
    sum(y.abs().sum() for y in outputs).backward()
    assert launches(planned)[2:] == ["fused_lstsq_backward", "batch_sum_float64"]


@on_kernels
def test_with_a_gradient_a_shared_matrix_is_factored_ahead_of_the_batch(target):
    shapes = (4, 3), (37, 4, 2)
    tensors = [target.put(gaussian(shape, "float64")).requires_grad_() for shape in shapes]

    def gradients():
        solution, residuals, _, values = linalg.lstsq(*tensors, rtol=0.6)
        return torch.autograd.grad(solution.sin().sum() + residuals.sum() + values.sum(), tensors)

    with errstate("nan"):
        found = gradients()
    expected = ["fused_lstsq_shared", "fused_lstsq", "fused_lstsq_backward", "batch_sum_float64"]
    assert launches(target) == expected
    with without_kernels():
        torch.testing.assert_close(found, gradients())
