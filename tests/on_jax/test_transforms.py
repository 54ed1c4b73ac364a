"""Maps, loops, checkpoints, transposes and exports."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from xla_linalg import fuse, linalg

from ..support import targets
from ..support.calls import CALLS, assert_close, directly, outputs
from ..support.families import gaussian, invertible, well_conditioned
from ..support.jax_targets import our_calls
from .differences import along, assert_near, difference, gradient_of, loss_of

TARGETS = targets.JAX_KERNELS
on_the_cpu = targets.only(["jax-cpu-simd"])


@targets.repeats(lambda call, **_: call.name not in ("lu_solve", "norm", "outer"))
@pytest.mark.parametrize("call", CALLS, ids=str)
def test_vmap_gives_the_results_of_a_loop(target, call):
    """The last operand is not mapped, unless it is the only one."""
    first, second = (call.arrays((2,), 3, "float64", seed) for seed in (0, 7))
    count = max(1, len(first) - 1)

    def function(*mapped):
        return outputs(call.on(directly, [*mapped, *map(jnp.asarray, first[count:])]))

    stacked = [np.stack(pair, axis=-1) for pair in zip(first[:count], second, strict=False)]
    each = (jax.jit(function)(*arrays[:count]) for arrays in (first, second))
    expected = tuple(np.stack(pair) for pair in zip(*each, strict=True))
    assert_close(tuple(map(np.asarray, jax.jit(jax.vmap(function, -1))(*stacked))), expected)


@pytest.mark.parametrize("function", [linalg.solve, lambda a, b: linalg.lstsq(a, b)[0]])
def test_each_example_gets_its_own_gradient_of_a_shared_matrix(target, function):
    a, b = invertible((3, 3), "float64"), gaussian((5, 2, 3, 1), "float64")
    loss, direction = loss_of(function), gaussian((3, 3), "float64", 5)
    each = jax.vmap(jax.grad(loss), (None, 0))
    expected = np.array([difference(lambda a, x=x: loss(a, x), [a], [direction]) for x in b])
    assert_near((np.asarray(jax.jit(each)(a, b)) * direction).sum(axis=(1, 2)), expected)


def test_a_mapped_gradient_is_one_kernel_each_way(target):
    mapped = jax.vmap(jax.vmap(jax.grad(loss_of(linalg.eigvalsh))))
    assert our_calls(mapped, well_conditioned((5, 7, 3, 3), "float32")) == 2


@targets.repeats(lambda n, **_: n > 3)
@pytest.mark.parametrize("n", [3, 33])
def test_jacobians_and_hessians(target, n):
    a, x = invertible((n, n), "float64"), gaussian(n, "float64") / 8
    inverse = np.linalg.inv(a + np.diag(x))

    def derivatives(x):
        def solved(x):
            return linalg.solve(a + jnp.diag(x), jnp.ones(n))

        logarithm = jax.hessian(lambda x: linalg.slogdet(a + jnp.diag(x)).logabsdet)
        return jax.jacrev(solved)(x), jax.jacfwd(solved)(x), logarithm(x)

    jacobian = -inverse * inverse.sum(axis=1)
    assert_near(jax.jit(derivatives)(x), (jacobian, jacobian, -inverse * inverse.T), 1e-11)


def _round(x):
    """A loss of the values alone has a gradient even where they repeat."""
    return x + linalg.inv(x), linalg.eigh(x).eigenvalues.sum()


def _by_scan(step, x):
    return jax.lax.scan(lambda x, _: step(x), x, length=3)[1].sum()


@pytest.mark.parametrize(
    "function",
    [
        partial(_by_scan, _round),
        partial(_by_scan, jax.checkpoint(_round)),
        lambda x: jax.lax.cond(x[0, 0] > 0, jax.checkpoint(_round), lambda x: (x, 0.0), x)[1],
    ],
    ids=["scan", "checkpoint", "cond"],
)
def test_control_flow_keeps_our_reverse_rules(target, function):
    x, direction = 2 * np.eye(3), well_conditioned((3, 3), "float64")
    found = along(map(np.asarray, jax.jit(gradient_of(function, 1))(x)), [np.tril(direction)])
    assert_near(found, difference(jax.jit(function), [x], [np.tril(direction)]))


LINEAR = {
    "solve": lambda a, x: linalg.matmul(a, linalg.solve(a.mT, x)),
    "cholesky_solve": lambda a, x: linalg.cholesky_solve(x, a),
    "lstsq": lambda a, x: linalg.lstsq(a, x).solution,
    "lyapunov": linalg.solve_continuous_lyapunov,
    "fused": fuse(lambda a, x: linalg.solve(a @ a, 2 * x + x.mT)),
    "gradient": lambda a, x: jax.vjp(linalg.inv, a)[1](x)[0],
    "fused gradient": lambda a, x: jax.vjp(fuse(lambda a: linalg.inv(a @ a)), a)[1](x)[0],
}


@on_the_cpu
@pytest.mark.parametrize("name", LINEAR)
def test_a_call_can_be_transposed_where_it_is_linear(target, name):
    a = well_conditioned((2, 3, 3), "complex128")
    x, weights = gaussian((2, *a.shape), a.dtype)

    def both(a, x, weights):
        function = partial(LINEAR[name], a)
        return function(x), *jax.linear_transpose(function, x)(weights)

    y, transposed = target.evaluate(both, a, x, weights)
    assert_near(along([transposed], [x]), along([weights], [y]), 1e-12)


@on_the_cpu
def test_a_call_that_is_not_linear_has_no_transpose(target):
    a = target.put(well_conditioned((2, 3, 3), "float64"))
    for function in (
        *(linalg.inv, linalg.det, linalg.cholesky, linalg.eigvalsh, linalg.sqrtmh, linalg.pinv),
        *(linalg.matrix_norm, linalg.matrix_exp, linalg.sqrtm, lambda x: linalg.slogdet(x).sign),
        lambda x: linalg.solve(x, a),
        lambda x: linalg.matmul(x, x),
        lambda x: linalg.lstsq(a, x).residuals,
        lambda x: linalg.cholesky_update(a, x),
        lambda x: jax.jvp(linalg.inv, (x,), (a,))[1],
        lambda x: jax.vjp(linalg.inv, x)[1](a)[0],
        fuse(lambda x: linalg.solve(a, x * x)),
    ):
        with pytest.raises(NotImplementedError, match="not linear in these operands"):
            jax.jit(jax.linear_transpose(function, a)).trace(jax.eval_shape(function, a))


@on_the_cpu
def test_a_program_for_another_platform_takes_the_portable_forms(target):
    def gradient(x):
        return jax.grad(lambda x: linalg.logmh(x).sum() + linalg.solve(x, x[0]).sum())(x)

    with jax.enable_x64(False):
        traced = jax.jit(gradient).trace(well_conditioned((2, 3, 3), "float32"))
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "custom_call @xla_linalg" not in text
    assert "f64" not in text


@on_the_cpu
def test_an_exported_program_needs_only_jax(target):
    x = invertible((2, 3, 3), "float32")
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("count, 3, 3"), x.dtype)
    with jax.enable_x64(False):
        exported = jax.export.export(jax.jit(linalg.inv))(any_batch)
        assert_near(exported.call(x), np.linalg.inv(x), 1e-5)
    assert "custom_call @xla_linalg" not in exported.mlir_module()


@on_the_cpu
def test_an_exported_svd_keeps_small_values_in_single_precision(target):
    """The platform's routine may lose them at any order, and there may be no double precision."""
    x = gaussian((2, 6, 4), "float32") * np.float32([[[1, 1, 1, 1]], [[1e-12, 1e-4, 1, 1e-8]]])
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("count, 6, 4"), x.dtype)
    with jax.enable_x64(False):
        values = jax.export.export(jax.jit(linalg.svdvals))(any_batch).call(x[:, ::-1])
    exact = np.linalg.svdvals(x[..., [2, 1, 3, 0]].astype(float))
    np.testing.assert_allclose(values, exact, rtol=1e-5)


@on_the_cpu
def test_a_schur_form_is_exported_for_any_platform(target):
    x = gaussian((2, 3, 3), "complex64")
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("count, 3, 3"), x.dtype)
    with jax.enable_x64(False):
        export = jax.export.export(jax.jit(linalg.schur), platforms=("cpu", "cuda", "tpu"))
        t, z = map(np.asarray, export(any_batch).call(x))
    assert_near(z @ t @ z.conj().mT, x, 1e-5)
