"""Generated kernels for calls whose batch shares an operand, or is summed over."""

import numpy as np
import pytest
import torch

from xla_linalg import errstate, linalg

from ..fusion.reference import without_kernels
from ..support import targets
from ..support.families import gaussian
from .cases import on_kernels
from .launches import launches, steps_of

GENERATES = True


def einsum(subscripts):
    return lambda library, *arrays: library.einsum(subscripts, *arrays)


def tensordot(axes):
    return lambda library, a, b: (
        torch.tensordot(a, b, axes) if library is torch else linalg.tensordot(a, b, axes=axes)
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
