"""The composites that the CPU leaves to the library's own function, and those that it does not."""

import numpy as np
import pytest
import torch

from xla_linalg import explain, linalg
from xla_linalg_backends.numpy import BACKEND as NUMPY

from ..fusion.reference import without_kernels
from ..support.calls import assert_close, multi_dot
from ..support.families import gaussian


def einsum(a, b):
    return linalg.einsum("...ij,kj->...ki", a, b)


CALLS = [
    (linalg.vecdot, [(5, 4, 3), (4, 1)], {"axis": -2}),
    (linalg.vecdot, [(4,), (4,)], {}),
    (linalg.cross, [(5, 3, 2), (1, 3, 2)], {"axis": 1}),
    (linalg.outer, [(4,), (3,)], {}),
    (linalg.diagonal, [(5, 4, 3)], {"offset": -1}),
    (linalg.trace, [(4, 3)], {"offset": 1}),
    (linalg.tensordot, [(5, 4, 3), (3, 2, 5)], {"axes": ([2, 0], [0, 2])}),
    (linalg.tensordot, [(4, 3), (4, 3)], {}),
    (linalg.tensordot, [(2, 100, 90), (90, 100)], {"axes": ([1, 2], [1, 0])}),
    (multi_dot, [(2, 5, 4), (2, 4, 5), (2, 5, 1)], {}),
    (einsum, [(5, 4, 3), (2, 3)], {}),
]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(("function", "shapes", "options"), CALLS)
def test_it_gives_what_the_steps_give(function, shapes, options, dtype):
    def results():
        y = function(*tensors, **options)
        plain = function(*(x.detach() for x in tensors), **options)
        return function(*arrays, **options), plain, y, *torch.autograd.grad(y, tensors, plain)

    arrays = [gaussian(x[::-1], dtype, seed).T for seed, x in enumerate(shapes)]
    tensors = [torch.from_numpy(x).conj().requires_grad_() for x in arrays]
    found = results()
    with without_kernels(), without_kernels(NUMPY):
        expected = results()
    assert_close(found[0], expected[0])
    for pair in zip(found[1:], expected[1:], strict=True):
        assert_close(*(y.numpy(force=True) for y in pair))
    assert type(found[0]) is type(expected[0])
    if function is not linalg.diagonal:
        assert found[0].flags.c_contiguous
        assert all(y.is_contiguous() for y in found[1:3])
    assert "XlaLinalg" not in found[2].grad_fn.name() or function is einsum


@pytest.mark.parametrize(
    ("function", "shapes", "libraries"),
    [
        (linalg.vecdot, [(2, 9), (2, 9)], {"numpy", "torch"}),
        (linalg.vecdot, [(2, 3000), (2, 3000)], {"torch"}),
        (linalg.vecdot, [(9000,), (9000,)], set()),
        (linalg.trace, [(200, 200)], {"torch"}),
        (linalg.tensordot, [(20, 100, 100), (100, 100)], {"numpy"}),
        (linalg.tensordot, [(400, 400), (400, 400)], set()),
    ],
)
def test_a_sum_that_could_drift_stays_ours(function, shapes, libraries):
    for library in (np, torch):
        route = explain(function, *map(library.ones, shapes)).route
        name = library.__name__
        assert (route == f"{name}:{function.__name__}") == (name in libraries)


def test_many_tiny_problems_keep_our_kernels():
    x, y = (torch.ones(9000, 3, requires_grad=True) for _ in range(2))
    assert linalg.cross(x, y).grad_fn.name() == "XlaLinalgCompositeBackward"


@pytest.mark.parametrize(("count", "is_ours"), [(9, False), (500, True)])
def test_torch_records_a_product_with_a_shared_matrix_unless_its_gradient_could_drift(
    count, is_ours
):
    stack, shared = (torch.ones(x, requires_grad=True) for x in [(count, 20, 20), (20, 20)])
    for pair in [(stack, shared), (shared, stack)]:
        y = linalg.matmul(*pair)
        assert y.is_contiguous()
        assert ("XlaLinalg" in y.grad_fn.name()) == is_ours
        assert (torch.autograd.grad(y.sum(), shared)[0] == 20 * count).all()
