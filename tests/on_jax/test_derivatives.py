"""JAX gets the rules of each operation, in its own conventions."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from xla_linalg import linalg

from ..support import targets
from ..support.calls import outputs
from ..support.families import gaussian, invertible, well_conditioned
from ..support.jax_targets import our_calls
from ..training.cases import CASES, Case, named
from .differences import along, assert_near, difference, gradient_of, loss_of

TARGETS = targets.JAX_KERNELS

PORTABLE = named("solve", "cholesky")
REAL = named("inv_slogdet", "eigh", "eig", "sqrtmh", "sqrtm", "cond-1")


@targets.only(targets.JAX)
@targets.repeats(lambda target, case, **_: "library" in target and case not in PORTABLE)
@pytest.mark.parametrize(
    ("case", "kind"), [(x, "complex128") for x in CASES] + [(x, "float64") for x in REAL], ids=str
)
def test_both_modes(target, case, kind):
    def function(*arrays):
        return [y for y in outputs(case.function(*arrays)) if y.dtype.kind in "fc"]

    def derivatives(arrays, directions, weights):
        return jax.jvp(function, arrays, directions)[1], jax.vjp(function, *arrays)[1](weights)

    arrays, directions = case.arrays(kind), case.arrays(kind, seed=5)
    expected = difference(function, arrays, directions)
    weights = [np.asarray(gaussian(y.shape, y.dtype, 9)) for y in expected]
    tangents, gradients = jax.jit(derivatives)(arrays, directions, weights)
    assert_near(tangents, expected)
    assert_near(along(map(np.asarray, gradients), directions), along(weights, expected))


def _forward(function, directions):
    return lambda *arrays: jax.jvp(function, arrays, tuple(directions))[1]


def _reverse(function, directions):
    return lambda *arrays: along(gradient_of(function, len(arrays))(*arrays), directions)


@targets.repeats(lambda name, **_: name in ("sqrtmh", "cholesky_inverse"))
@pytest.mark.parametrize(
    ("name", "modes"),
    [
        ("eigh", (_reverse, _forward)),
        ("solve-shared-matrix", (_reverse, _reverse)),
        ("cholesky", (_forward, _reverse)),
        ("sqrtmh", (_forward, _forward)),
        ("cholesky_inverse", (_reverse, _reverse)),
        ("det", (_reverse, _forward, _reverse)),
    ],
    ids=lambda x: x if isinstance(x, str) else "".join(mode.__name__ for mode in x),
)
def test_higher_derivatives_in_any_nesting(target, name, modes):
    (case,) = named(name)
    function, arrays = loss_of(case.function), case.arrays("complex128")
    for seed, mode in enumerate(modes, 5):
        earlier, directions = function, case.arrays("complex128", seed)
        function = mode(earlier, directions)
    assert_near(jax.jit(function)(*arrays), difference(jax.jit(earlier), arrays, directions))


@pytest.mark.parametrize(
    "case",
    [
        Case("cholesky-upper", partial(linalg.cholesky, upper=True)),
        Case("eigvalsh-U", partial(linalg.eigvalsh, UPLO="U")),
        Case("logmh", linalg.logmh),
        Case("funmh", lambda x: linalg.funmh(x, lambda w: 1 / w)),
        Case("pencil", linalg.eigvalsh_generalized, ((2, 3, 3),) * 2),
    ],
    ids=str,
)
def test_the_derivative_lies_in_the_triangle_that_is_read(target, case):
    arrays = [well_conditioned(shape, "complex128", k) for k, shape in enumerate(case.shapes)]
    loss, directions = loss_of(case.function), case.arrays("complex128", seed=5)
    gradients = [*map(np.asarray, jax.jit(gradient_of(loss, len(arrays)))(*arrays))]
    assert not np.triu(gradients[0].mT if "-" in case.name else gradients[0], 1).any()
    expected = difference(loss, arrays, directions)
    assert_near(along(gradients, directions), expected)
    if case.name == "cholesky-upper":
        assert_near(jax.jit(_forward(loss, directions))(*arrays), expected)


@targets.only(targets.JAX)
@targets.repeats(lambda target, function, **_: "library" in target and function is not linalg.logmh)
@pytest.mark.parametrize(
    ("function", "slope"),
    [(linalg.logmh, 1), (linalg.sqrtmh, 0.5), (lambda x: linalg.funmh(x, jnp.sin), np.cos(1))],
)
def test_matrix_functions_are_exact_at_the_identity(target, function, slope):
    weights = well_conditioned((3, 3), "float32")
    with jax.enable_x64(False):
        gradient = jax.jit(jax.grad(lambda x: (function((x + x.mT) / 2) * weights).sum()))
        assert_near(gradient(jnp.eye(3)), slope * weights, 1e-6)


@pytest.mark.parametrize("name", ["solve", "eigh", "eigvalsh", "svdvals", "cholesky_inverse"])
def test_each_pass_is_one_kernel(target, name):
    function = getattr(linalg, name)
    arrays = [well_conditioned((37, 4, 4), "float32")] * (1 + (name == "solve"))

    def both(*arrays):
        results, back = jax.vjp(lambda *xs: outputs(function(*xs)), *arrays)
        return results, back(results)

    assert our_calls(both, *arrays) == 2


def test_a_shared_matrix_is_factored_once_ahead_of_both_passes(target):
    a, b = gaussian((6, 4), "float32"), gaussian((2**17, 6, 1), "float32", 1)
    gradient = gradient_of(lambda a, b: (linalg.lstsq(a, b).solution ** 2).mean(), 2)
    with jax.enable_x64(False):
        assert "step=lstsq_shared" in str(jax.make_jaxpr(gradient)(a, b))
        assert our_calls(gradient, a, b) == 3
        found = target.evaluate(gradient, a, b)
    exact = gradient_of(lambda a, b: ((jnp.linalg.pinv(a) @ b) ** 2).mean(), 2)
    assert_near(found, target.evaluate(exact, a.astype(float), b.astype(float)), 1e-5)


@targets.repeats(lambda name, **_: name == "slogdet")
@pytest.mark.parametrize("name", ["solve", "slogdet"])
def test_a_large_matrix_is_factored_once(target, name):
    arrays = [invertible((2, 40, 40), "float32")] * (1 + (name == "solve"))
    program = jax.make_jaxpr(jax.grad(loss_of(getattr(linalg, name))))(*arrays)
    assert str(program).count("step=lu_factor") == 1
