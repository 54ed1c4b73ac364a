"""funmh's derivative is exact at repeated eigenvalues, by the matrix and by what f closes over."""

from functools import partial
from itertools import product

import mpmath
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from xla_linalg import LinAlgError, errstate, linalg

from ..support import targets
from ..support.families import eps, gaussian
from ..support.transforms import (
    assert_differentiable,
    autograd,
    exp,
    grad,
    jacfwd,
    jacrev,
    jvp,
    log,
    sin,
    symmetrised,
    torch_beside,
    vmap,
)
from .cases import ONE_ROUTE
from .test_matrix_functions import REPEATED, with_eigenvalues

TARGETS = ONE_ROUTE + targets.JAX_KERNELS
# Each matrix has an exponent of its own.
POINT = with_eigenvalues(REPEATED, "float64"), np.linspace(-0.5, 1.5, len(REPEATED))[:, None]


def power(x, p):
    return linalg.funmh(symmetrised(x), lambda w: w**p)


def power_by_logarithm(x, p):
    return linalg.expmh(p[..., None] * linalg.logmh(symmetrised(x)))


def summed(function):
    return lambda x, p: sin(function(x, p)).sum()


def compiled(function, argnums):
    torch.compiler.reset()
    return autograd(torch.compile(function, fullgraph=True, backend="aot_eager"), argnums)


def checkpointed(function, argnums):
    return autograd(partial(checkpoint, function, use_reentrant=False), argnums)


def mapped(function, argnums):
    return vmap(grad(function, argnums))


def compiled_grad(function, argnums):
    torch.compiler.reset()
    return torch.compile(torch.func.grad(function, argnums), fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize(
    ("target", "transform"),
    [
        *(targets.parameter(*x) for x in product(TARGETS, [grad, jacrev, jacfwd, mapped])),
        *(
            targets.parameter(*x)
            for x in product(ONE_ROUTE, [autograd, compiled, compiled_grad, checkpointed])
        ),
    ],
    indirect=["target"],
)
def test_a_learned_exponent(target, transform):
    expected = torch_beside(target).evaluate(grad(summed(power_by_logarithm), (0, 1)), *POINT)
    found = target.evaluate(transform(summed(power), (0, 1)), *POINT)
    assert_close(found, expected, rtol=1e-11, atol=1e-11)


def test_second_derivatives_with_a_learned_exponent(target):
    arrays = with_eigenvalues([[1, 2, 4]], "float64"), np.array(0.7)
    assert_differentiable(target, power, *arrays, twice=True)


@pytest.mark.parametrize("wanted", [(0,), (1,), (0, 1)])
def test_a_complex_function_against_finite_differences(target, wanted):
    arrays = x, t = with_eigenvalues(REPEATED), np.array(0.7)

    def evolution(*varied):
        given = dict(zip(wanted, varied, strict=True))
        x, t = (given.get(k, y) for k, y in enumerate(constants[torch.is_tensor(varied[0])]))
        return linalg.funmh(symmetrised(x), lambda w: exp(1j * t * w))

    constants = [[*map(on.put, arrays)] for on in (target, torch_beside(target))]
    varied = [arrays[k] for k in wanted]
    assert_close(target.evaluate(evolution, *varied), linalg.matrix_exp(1j * t * x))
    assert_differentiable(target, evolution, *varied)


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 2e-5), ("float64", 5e-12)])
@pytest.mark.parametrize(
    ("f", "exact"),
    [
        (lambda w: w**-0.5, lambda w: w**-0.5),
        (log, mpmath.log),
        (lambda w: exp(w * 5), lambda w: mpmath.exp(5 * w)),
        (lambda w: (w - 1.01) * (w > 1.01), lambda w: max(0, w - mpmath.mpf(1.01))),
        (lambda w: w > 1.01, lambda w: mpmath.mpf(w > 1.01)),
    ],
)
def test_at_every_gap(target, f, exact, dtype, bound):
    others = (1 + np.r_[0, np.geomspace(eps(dtype), 10, 60)]).astype(dtype)
    x = np.array([np.diag([1, w]) for w in others], dtype)
    direction = np.broadcast_to(1 - np.eye(2, dtype=dtype), x.shape)
    slopes = target.evaluate(jvp(lambda x: linalg.funmh(x, f)), x, direction)[:, 0, 1]
    with mpmath.workdps(60):
        points = [mpmath.mpf(float(w)) + 1e-30 for w in others]
        expected = [float((exact(w) - exact(mpmath.mpf(1))) / (w - 1)) for w in points]
    np.testing.assert_allclose(slopes, expected, rtol=bound)


def test_a_matrix_outside_the_domain_fails_alone(target):
    x = target.put(with_eigenvalues([[1, 2, 3], [-1, 2, 3]]))
    with pytest.raises(LinAlgError, match=r"^funmh: matrix \[1\] has an eig"), errstate("raise"):
        linalg.funmh(x, log)
    with errstate("nan"):
        assert np.isnan(target.get(linalg.funmh(x, log))).all((1, 2)).tolist() == [False, True]


@pytest.mark.parametrize("transform", [grad, autograd])
def test_a_masked_failure_spoils_no_parameter(target, transform):
    x, p = POINT[0].copy(), POINT[1][0]
    expected = torch_beside(target).evaluate(grad(lambda x, p: power(x, p).sum(), 1), x[1:], p)
    x[0] = np.nan
    for wanted in ((1,), (0, 1)):
        found = target.evaluate(transform(lambda x, p: power(x, p)[1:].sum(), wanted), x, p)
        assert_close(found[-1], expected)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_precision_is_rounded_once(target, name):
    xp, half = target.xp, getattr(target.xp, name)
    x = xp.astype(target.put(symmetrised(gaussian((5, 4, 4), "float32"))), half)
    once = xp.astype(linalg.funmh(xp.astype(x, xp.float32), xp.tanh), half)
    assert xp.all(linalg.funmh(x, xp.tanh) == once)


def test_a_bad_function_is_refused(target):
    x = target.put(np.eye(2))
    with pytest.raises(TypeError, match="funmh: f must be callable"):
        linalg.funmh(x, 2)
    with pytest.raises(ValueError, match="funmh: f must return an array of its argument's shape"):
        linalg.funmh(x, target.xp.sum)
