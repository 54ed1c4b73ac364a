"""`fuse` translates a jaxpr: the plain function's results and derivatives, from few kernels."""

import dataclasses
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular

import xla_linalg
from xla_linalg import LinAlgError, errstate, explain, fuse, linalg
from xla_linalg.cli._bench import _steps as benchmark
from xla_linalg_backends.jax.fused import function as module

from ..fusion.steps import STEPS
from ..support import targets
from ..support.families import gaussian, invertible, well_conditioned
from ..support.jax_targets import our_calls
from .differences import along, assert_near, difference, gradient_of

TARGETS = targets.JAX_KERNELS
on_the_cpu = targets.only(["jax-cpu-simd"])


def doubled(arrays):
    return [x.astype(np.result_type(x, "float64")) for x in arrays]


def directions_for(arrays):
    return [gaussian(x.shape, x.dtype, 11 + k) for k, x in enumerate(arrays)]


def assert_one_kernel_each_way(target, function, arrays, backward=1):
    """The reference is the plain function on NumPy's arrays."""
    arrays, fused = doubled(arrays), fuse(function)
    placed, directions = [*map(target.put, arrays)], directions_for(arrays)
    assert explain(fused, *placed).kernels == 1
    assert_near(fused(*placed), function(*arrays), 1e-11)
    program = jax.jit(lambda *xs: jax.vjp(fused, *xs)[1](fused(*xs))).lower(*placed)
    assert program.as_text().count("custom_call @xla_linalg") <= 2 + backward
    squares = lambda *xs: sum((abs(y) ** 2).sum() / 2 for y in function(*xs))  # noqa: E731
    gradients = jax.jit(
        lambda *xs: (lambda ys, back: back(jax.tree.map(jnp.conj, ys)))(*jax.vjp(fused, *xs))
    )
    found = along(map(np.asarray, gradients(*placed)), directions)
    assert_near(found, difference(squares, arrays, directions), 1e-5)


@targets.repeats(lambda name, **_: name in ("mvdr", "splat", "gaussian_process"))
@pytest.mark.parametrize("name", benchmark.STEPS)
def test_the_benchmarks_steps(target, name):
    step = benchmark.STEPS[name]

    def function(*arrays):
        return step.function(xla_linalg.namespace(*arrays), *arrays)

    count = 800 if name == "spatial_likelihood" else 37
    assert_one_kernel_each_way(target, function, step.inputs(benchmark.Draw(), count))


@targets.repeats(lambda name, **_: name not in ("auxiva", "hexahedron", "gauss_newton"))
@pytest.mark.parametrize("name", STEPS)
def test_steps_of_other_fields(target, name):
    step = STEPS[name]
    assert_one_kernel_each_way(target, step, step.arrays(), 1 + (name == "hexahedron"))


def _indexing(x):
    picks = jnp.argmax(x, axis=-1, keepdims=True)
    return (
        x[:, jnp.array([2, 0, 0]), 1:],
        x[:, [0, 2], [1, 1]],
        jnp.take_along_axis(x, picks + 1, axis=-1, fill_value=7.0),
        jnp.take(x[0], picks[:, 0, 0], axis=0, mode="clip"),
        jnp.diagonal(x, 1, 1, 2),
        lax.dynamic_slice_in_dim(x, 5, 2, axis=1),
        x.at[:, 0, 1].set(2.0).at[..., :2, :].add(x[:, 1:]).at[:, [0, 2], [2, 0]].mul(3.0),
    )


def _shapes(x):
    return (
        jnp.stack(jnp.unstack(x[:, ::-2], axis=1)[::-1], axis=-1),
        jnp.tile(jnp.split(x, [1], axis=-1)[1], (1, 2, 1)),
        jnp.pad(jnp.roll(x, 1, axis=-1), ((0, 0), (1, 0), (0, 2)), constant_values=4),
        jnp.tril(x, -1) + jnp.eye(3, k=1) + x.reshape(-1, 9)[:, 2:5, None],
    )


def _products(x):
    shared, row = x[0], x[:, 0]
    return (
        shared @ x @ shared[0],
        jnp.einsum("bij,bkj,bl->blki", x, x, row),
        jnp.einsum("bij,bij->b", x, x),
        jnp.tensordot(x, shared, ([2, 1], [0, 1])),
    )


def _elementwise(x):
    x = jnp.tril(x)  # Its zeros are at the kinks.
    return (
        abs(x) + jax.nn.relu(x) + jnp.clip(x, 0, 0.5) + jnp.sign(x) + jnp.round(x),
        jax.nn.sigmoid(900 * x) + jax.nn.softplus(x) + jax.nn.gelu(x, approximate=False),
        (2 + x * x) ** -3 + (2 + x * x) ** 0.3 + lax.rsqrt(1 + x**2) + jnp.exp2(x) + x**0,
        jnp.where((x > 0) & ~(x >= 1), jnp.arctan2(x, 2), (1j * x + 2).real),
    )


def _along_axes(x):
    return (
        jax.nn.logsumexp(x, axis=-1) + jax.nn.softmax(x).max(-1) + x.prod(1) + x.var(-1),
        jnp.cumsum(x, -1) + lax.cumprod(x, 1, reverse=True) + jnp.sort(x) + jnp.argsort(x, 1),
        jnp.any(x > 1, -1) * jnp.trace(x, axis1=1, axis2=2)[:, None],
    )


def _jaxs_linalg(x):
    definite = x @ x.mT + jnp.eye(3)
    factor = jnp.linalg.cholesky(definite)
    return (
        jnp.linalg.solve(x, x[0, 0]) + jnp.linalg.eigvalsh(definite, "U"),
        jnp.linalg.inv(x) + cho_solve((factor, True), x) + solve_triangular(factor.mT, x, trans=1),
        jnp.linalg.det(x) + jnp.linalg.slogdet(x)[1] + jnp.linalg.svd(x, compute_uv=False)[:, 0],
        jnp.linalg.qr(x)[1] ** 2 + lax.linalg.triangular_solve(factor, x, lower=True),
    )


@pytest.mark.parametrize(
    "spelled", [_indexing, _shapes, _products, _elementwise, _along_axes, _jaxs_linalg]
)
def test_jaxs_spelling(target, spelled):
    def function(x):
        return spelled(jnp.matmul(x, x))

    def with_gradient(function):
        def both(x):
            results, back = jax.vjp(function, x)
            return results, back(results)

        return jax.jit(both)

    x, fused = target.put(invertible((37, 3, 3), "float64")), fuse(function)
    assert "jax:" not in explain(fused, x).route.replace("jax:elementwise", "")
    assert explain(fused, x).route.startswith(f"{target.route_prefix}fused")
    assert_near(with_gradient(fused)(x), with_gradient(function)(x), 1e-11)


def test_jax_runs_what_has_no_translation_between_fused_parts(target):
    @jax.custom_jvp
    def relu(x):  # It has the name of one of JAX's own.
        return x

    relu.defjvp(lambda x, d: (x[0], 3 * d[0]))

    def function(x, key):
        noisy = linalg.inv(x) + jax.random.normal(key, (3,))
        return linalg.det(relu(jnp.fft.fft(noisy).real) + x).sum()

    arguments = target.put(invertible((37, 3, 3), "float64")), jax.random.key(0)
    plan = explain(fuse(function), *arguments)
    assert {"JAX runs fft itself", "JAX runs custom_jvp_call itself"} <= {*plan.splits}
    found, expected = (
        jax.jit(jax.value_and_grad(f))(*arguments) for f in (fuse(function), function)
    )
    assert_near(found, expected, 1e-11)


def _likelihood(cov, x, shift):
    factor = linalg.cholesky(cov + shift * jnp.eye(3))
    white = linalg.solve_triangular(factor, x, upper=False)
    return jnp.sum(abs(white) ** 2) + jnp.log(jnp.diag(factor).real).sum() + linalg.eigvalsh(cov)[0]


def test_a_function_of_one_problem_is_one_kernel_under_vmap(target):
    arrays = well_conditioned((37, 3, 3), "complex128"), gaussian((3, 37), "complex128"), 0.5
    mapped = partial(jax.vmap, in_axes=(0, 1, None))
    fused, plain = (
        mapped(jax.value_and_grad(f, (0, 1, 2))) for f in (fuse(_likelihood), _likelihood)
    )
    assert our_calls(fused, *arrays) == 2
    assert_near(jax.jit(fused)(*arrays), jax.jit(plain)(*arrays), 1e-11)


@targets.only(["jax-cuda-kernels"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_short_batch_has_its_own_size_in_the_kernels_of_a_long_one(target, count):
    def mean(a, b):
        return (linalg.solve(a, b) ** 2).sum() / len(a)

    arrays = well_conditioned((count, 3, 3), "float64"), gaussian((count, 3, 1), "float64")
    for transform in (lambda f: f, jax.vmap):
        fused, plain = (transform(jax.value_and_grad(f, (0, 1))) for f in (fuse(mean), mean))
        assert_near(jax.jit(fused)(*arrays), jax.jit(plain)(*arrays), 1e-11)


@on_the_cpu
def test_higher_derivatives_and_forward_mode(target):
    def function(a, b):
        return (linalg.solve(a, b) * linalg.eigvalsh(a)[..., None]).sum()

    arrays = [well_conditioned((2, 3, 3), "float64"), gaussian((2, 3, 1), "float64")]
    directions, fused = directions_for(arrays), jax.vmap(fuse(function))
    gradient = jax.jit(jax.vmap(gradient_of(fuse(function), 2)))
    assert_near(jax.jvp(fused, arrays, directions)[1], difference(fused, arrays, directions))
    found = jax.jit(lambda *xs: jax.jvp(gradient, xs, tuple(directions))[1])(*arrays)
    assert_near(found, difference(gradient, arrays, directions))


def test_a_hand_written_matrix_function_is_exact_at_the_identity(target):
    @fuse
    def logarithm(x):
        w, v = jnp.linalg.eigh(x)
        return (v * jnp.log(w)[..., None, :]) @ v.mT

    weights = well_conditioned((37, 3, 3), "float64")
    found = jax.grad(lambda x: (logarithm(x) * weights).sum())(target.put(np.eye(3) + 0 * weights))
    assert_near(found, weights, 1e-12)


@on_the_cpu
def test_closures_over_tracers(target):
    def loss(wrap, scale, x):
        return wrap(lambda x: linalg.funmh(x, lambda w: jnp.tanh(scale * w)).sum())(x)

    x = target.put(well_conditioned((37, 3, 3), "float64"))
    fused, plain = (jax.jit(jax.grad(partial(loss, wrap), (0, 1))) for wrap in (fuse, lambda f: f))
    assert our_calls(fused, 0.3, x) <= 2
    assert_near(fused(0.3, x), plain(0.3, x), 1e-11)


@on_the_cpu
def test_it_is_never_stale_and_compiles_nothing_again(target, monkeypatch):
    outside = {"shift": target.put(np.eye(3)), "table": np.ones(3), "power": 1}

    def function(x, scale):
        return linalg.det(x + outside["shift"] * outside["table"]) ** outside["power"] * scale

    x, fused = invertible((37, 3, 3), "float64"), fuse(function)

    def check(scale):
        assert_near(fused(target.put(x), scale), np.asarray(function(x, scale)), 1e-12)

    check(2.0)
    compiled, traced = module._jitted.cache_info().misses, module.translated
    monkeypatch.setattr(module, "translated", None)
    check(3.0)
    monkeypatch.setattr(module, "translated", traced)
    outside["shift"] = target.put(2 * np.eye(3))
    check(3.0)
    outside["table"][1] = 5
    check(3.0)
    assert module._jitted.cache_info().misses == compiled
    outside["power"] = 2
    check(3.0)


@on_the_cpu
def test_results_that_need_no_kernel(target):
    def function(x):
        return x, x.mT + 1, linalg.inv(2 * jnp.eye(2)), linalg.inv(x[:0])

    x = target.put(invertible((2, 3, 3), "float64"))
    assert_near(fuse(function)(x), function(x), 0)


@dataclasses.dataclass(frozen=True)
class _Model:
    matrix: object
    name: str


@on_the_cpu
def test_arguments_and_results_in_containers(target):
    @fuse
    def function(model, *, scale):
        inverse = linalg.inv(model.matrix) * math.sqrt(scale)  # It needs a true float.
        return {"model": _Model(inverse, model.name.upper()), "rows": inverse.shape[-2]}

    x = invertible((37, 3, 3), "float64")
    for scale in (4.0, 9.0):
        found = function(_Model(target.put(x), "a"), scale=scale)
        assert (found["model"].name, found["rows"]) == ("A", 3)
        assert_near(found["model"].matrix, np.linalg.inv(x) * scale**0.5, 1e-12)


@on_the_cpu
def test_a_branch_on_a_value_names_the_line(target):
    @fuse
    def function(x):
        return x if linalg.det(x) > 0 else -x

    with pytest.raises(
        TypeError, match=r"(?s)^fuse: cannot trace function.*xp\.where.*return x if"
    ):
        function(target.put(np.eye(3)))


@targets.only(targets.JAX)
def test_failures_without_64_bits(target):
    fused = fuse(lambda x: linalg.inv(x) * linalg.matrix_rank(x)[:, None, None])
    x = invertible((37, 3, 3), "float32")
    x[4] = 0
    with jax.enable_x64(False):
        assert (explain(fused, target.put(x)).kernels == 1) == target.has_kernels
        found = np.asarray(fused(target.put(x)))
        with errstate("raise"), pytest.raises(LinAlgError, match=r"^inv: matrix \[4\]"):
            fused(target.put(x))
    assert np.isnan(found).any(axis=(1, 2)).nonzero()[0].tolist() == [4]
    assert_near(found[:4], 3 * np.linalg.inv(x[:4]), 1e-5)
    assert xla_linalg.namespace(target.put(x), x) is xla_linalg.jax
