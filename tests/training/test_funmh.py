"""funmh's derivative is exact at repeated eigenvalues, by the matrix and by what f closes over."""

import mpmath
import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, jacfwd, jacrev, jvp, vmap
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from xla_linalg import LinAlgError, errstate, linalg

from ..support.families import eps, gaussian
from .test_matrix_functions import REPEATED, on_devices, symmetrised, with_eigenvalues

pytestmark = on_devices


def power(x, p):
    return linalg.funmh(symmetrised(x), lambda w: w**p)


def power_by_logarithm(x, p):
    return linalg.expmh(p[..., None] * linalg.logmh(symmetrised(x)))


@pytest.fixture
def point(target):
    """Each matrix has an exponent of its own."""
    exponents = np.linspace(-0.5, 1.5, len(REPEATED))[:, None]
    return target.put(with_eigenvalues(REPEATED, "float64")), target.put(exponents)


def summed(function):
    return lambda x, p: function(x, p).sin().sum()


def compiled(function, argnums):
    def gradients(*tensors):
        torch.compiler.reset()
        tensors = [x.clone().requires_grad_() for x in tensors]
        loss = torch.compile(function, fullgraph=True, backend="aot_eager")(*tensors)
        return torch.autograd.grad(loss, tensors)

    return gradients


def checkpointed(function, argnums):
    def gradients(*tensors):
        tensors = [x.clone().requires_grad_() for x in tensors]
        return torch.autograd.grad(checkpoint(function, *tensors, use_reentrant=False), tensors)

    return gradients


def eagerly(function, argnums):
    def gradients(*tensors):
        tensors = [x.clone().requires_grad_() for x in tensors]
        return torch.autograd.grad(function(*tensors), tensors)

    return gradients


def mapped(function, argnums):
    return vmap(grad(function, argnums))


def compiled_grad(function, argnums):
    torch.compiler.reset()
    return torch.compile(grad(function, argnums), fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize(
    "transform", [eagerly, grad, jacrev, jacfwd, mapped, compiled, compiled_grad, checkpointed]
)
def test_a_learned_exponent(point, transform):
    expected = grad(summed(power_by_logarithm), (0, 1))(*point)
    assert_close(transform(summed(power), (0, 1))(*point), expected, rtol=1e-11, atol=1e-11)


def test_second_derivatives_with_a_learned_exponent(target):
    arrays = with_eigenvalues([[1, 2, 4]], "float64"), np.array(0.7)
    assert gradgradcheck(power, [target.put(x).requires_grad_() for x in arrays], fast_mode=True)


@pytest.mark.parametrize("wanted", [(0,), (1,), (0, 1)])
def test_a_complex_function_against_finite_differences(target, wanted):
    tensors = target.put(with_eigenvalues(REPEATED)), target.put(np.array(0.7))
    for position in wanted:
        tensors[position].requires_grad_()

    def evolution(x, t):
        return linalg.funmh(symmetrised(x), lambda w: torch.exp(1j * t * w))

    x, t = tensors
    assert_close(evolution(x, t), linalg.matrix_exp(1j * t * x))
    assert gradcheck(evolution, tensors, check_forward_ad=True, fast_mode=True)


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 2e-5), ("float64", 5e-12)])
@pytest.mark.parametrize(
    ("f", "exact"),
    [
        (torch.rsqrt, lambda w: w**-0.5),
        (torch.log, mpmath.log),
        (lambda w: (w * 5).exp(), lambda w: mpmath.exp(5 * w)),
        (lambda w: (w - 1.01).relu(), lambda w: max(0, w - mpmath.mpf(1.01))),
        (lambda w: w > 1.01, lambda w: mpmath.mpf(w > 1.01)),
    ],
)
def test_at_every_gap(target, f, exact, dtype, bound):
    others = (1 + np.r_[0, np.geomspace(eps(dtype), 10, 60)]).astype(dtype)
    x = np.array([np.diag([1, w]) for w in others], dtype)
    direction = target.put(np.broadcast_to(1 - np.eye(2, dtype=dtype), x.shape))
    slopes = jvp(lambda x: linalg.funmh(x, f), (target.put(x),), (direction,))[1][:, 0, 1]
    with mpmath.workdps(60):
        points = [mpmath.mpf(float(w)) + 1e-30 for w in others]
        expected = [float((exact(w) - exact(mpmath.mpf(1))) / (w - 1)) for w in points]
    np.testing.assert_allclose(target.get(slopes), expected, rtol=bound)


def test_a_matrix_outside_the_domain_fails_alone(target):
    x = target.put(with_eigenvalues([[1, 2, 3], [-1, 2, 3]]))
    with pytest.raises(LinAlgError, match=r"^funmh: matrix \[1\] has an eig"), errstate("raise"):
        linalg.funmh(x, torch.log)
    with errstate("nan"):
        assert linalg.funmh(x, torch.log).isnan().all((1, 2)).tolist() == [False, True]


def test_a_masked_failure_spoils_no_parameter(point):
    x, p = point[0].clone(), point[1][0]
    expected = grad(lambda p: power(x[1:], p).sum())(p)
    x[0] = np.nan
    assert_close(grad(lambda p: power(x, p)[1:].sum())(p), expected)
    assert_close(eagerly(lambda x, p: power(x, p)[1:].sum(), ())(x, p)[1], expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(target, dtype):
    x = symmetrised(target.put(gaussian((5, 4, 4), "float32"))).to(dtype)
    assert torch.equal(linalg.funmh(x, torch.tanh), linalg.funmh(x.float(), torch.tanh).to(dtype))


def test_a_bad_function_is_refused(target):
    x = target.put(np.eye(2))
    with pytest.raises(TypeError, match="funmh: f must be callable"):
        linalg.funmh(x, 2)
    with pytest.raises(ValueError, match="funmh: f must return an array of its argument's shape"):
        linalg.funmh(x, torch.sum)
