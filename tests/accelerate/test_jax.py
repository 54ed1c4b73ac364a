"""`accelerate("jax")` gives what `jax.numpy.linalg` gives."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from xla_linalg import LinAlgError, accelerate, errstate, linalg

from ..support import targets
from ..support.families import gaussian, invertible, well_conditioned
from ..support.processes import ENVIRONMENT

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(scope="module")
def handle():
    """Each one clears JAX's caches twice, so these tests share one."""
    with accelerate("jax") as served:
        yield served


@pytest.fixture
def served(handle):
    with jax.default_device("cpu"), accelerate("jax") as served:
        yield served


def test_a_backward_rule_has_the_signs_of_its_forward_pass():
    """It comes before the tests that share a handle."""
    vectors = jax.jit(lambda x: jnp.linalg.eigh(x).eigenvectors)
    function = jax.custom_vjp(lambda x: vectors(x))
    function.defvjp(lambda x: (vectors(x), x), lambda x, _: (vectors(x),))
    x = jnp.asarray(gaussian((6, 6), "float32"))
    before, pull_before = jax.vjp(function, x)
    with accelerate("jax"):
        within, pull_within = jax.vjp(function, x)
        np.testing.assert_allclose(pull_before(x)[0], before, atol=1e-4)
    np.testing.assert_allclose(pull_within(x)[0], within, atol=1e-4)
    assert not np.allclose(before, within, atol=0.1)


def theirs(name):
    return getattr(jnp.linalg, name).__wrapped__


def assert_close(result, expected):
    assert jax.tree.structure(result) == jax.tree.structure(expected)
    for y, reference in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
        assert (y.shape, y.dtype) == (reference.shape, reference.dtype)
        np.testing.assert_allclose(y, reference, rtol=2e-4, atol=2e-4)


def has_our_calls(function, *arrays):
    return "xla_linalg" in str(jax.make_jaxpr(function)(*arrays))


def test_jitted_functions_follow_the_handle():
    x, inverse = jnp.eye(3), jax.jit(lambda x: jnp.linalg.inv(x))
    assert not has_our_calls(inverse, x)
    with accelerate("jax"):
        assert has_our_calls(inverse, x)
    assert not has_our_calls(inverse, x)


# Neither Hermitian nor real, so that JAX's conventions show.
SKEWED = well_conditioned((2, 4, 4), "complex64") + gaussian((2, 4, 4), "complex64") / 20


@pytest.mark.parametrize(
    ("name", "arrays", "options"),
    [
        ("solve", [SKEWED.real, np.arange(4, dtype="int32")], {}),
        ("slogdet", [SKEWED], {}),
        ("cholesky", [SKEWED], {"upper": True}),
        ("qr", [SKEWED.real[..., :3]], {}),
        ("eigh", [SKEWED], {"UPLO": "U"}),
        ("svd", [SKEWED.real[..., :3]], {"full_matrices": False}),
    ],
)
def test_results_and_gradients(served, name, arrays, options):
    def both(function, a, *others):
        def loss(a):
            result = function(a, *others, **options)
            if name in ("eigh", "svd"):
                result = jax.tree.map(abs, result)
            leaves = jax.tree.leaves(result)
            return sum(jnp.sin(y.real + 2 * y.imag).sum() for y in leaves), result

        return jax.grad(loss, has_aux=True)(a)

    found = jax.jit(both, static_argnums=0)(
        lambda *xs, **kw: getattr(jnp.linalg, name)(*xs, **kw), *arrays
    )
    assert served.calls == {name: 1}
    assert_close(found, jax.jit(lambda *xs: both(theirs(name), *xs))(*arrays))


def test_the_other_functions_and_integers(served):
    def results(find, a):
        return [
            *(find(name)(a) for name in ("inv", "det", "eigvalsh", "svdvals", "pinv")),
            find("matrix_rank")(a.at[0].set(0)),
            find("svd")(a, compute_uv=False),
            find("qr")(a, "r"),
            jnp.sort(find("eigvals")(a + a.T)),
            jax.tree.map(lambda y: jnp.sort(abs(y), axis=-1), find("eig")(a + a.T)),
        ]

    a = np.round(9 * invertible((4, 4), "float32")).astype("int8")
    found = jax.jit(lambda a: results(lambda name: getattr(jnp.linalg, name), a))(a)
    assert (served.calls.total(), served.declined) == (10, {})
    assert_close(found, jax.jit(lambda a: results(theirs, a))(a))


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_a_matrix_has_one_sign_in_any_batch(served, name):
    x, function = gaussian((40, 20, 20), "float32"), getattr(jnp.linalg, name)
    alone = function(x[1])
    for batched in (function(x), jax.vmap(function)(x)):
        np.testing.assert_allclose(batched[-1][1], alone[-1], atol=5e-3)
    assert (served.calls, served.declined) == ({name: 1}, {(name, "no batch axes"): 2})


@targets.only(["jax-cuda-kernels"])
def test_on_a_gpu(target):
    def projector(function, a):
        vector = function(a).eigenvectors[..., -1:]
        return vector * vector.mT

    x = target.put(gaussian((4, 1, 5, 5), "float32"))
    with accelerate("jax") as served:
        found = jax.jit(jax.vmap(partial(projector, jnp.linalg.eigh)))(x)
        assert_close(found, projector(theirs("eigh"), x))
        large = target.put(gaussian((200, 40, 40), "float32"))
        alone, batched = jnp.linalg.eigh(large[1]), jnp.linalg.eigh(large)
    np.testing.assert_allclose(batched.eigenvectors[1], alone.eigenvectors, atol=5e-3)
    assert (served.calls, served.declined) == ({"eigh": 2}, {("eigh", "no batch axes"): 1})


def test_what_stays_with_jax(served):
    eye = np.eye(3, dtype="float32")
    jnp.linalg.inv(np.tile(eye, (5000, 1, 1)))
    assert served.calls == {"inv": 1}
    jnp.linalg.inv(eye)
    assert not has_our_calls(jnp.linalg.det, eye)
    assert not has_our_calls(jnp.linalg.eigh, np.eye(99))
    assert not has_our_calls(lambda x: jnp.linalg.cholesky(x, symmetrize_input=False), eye)
    with pytest.raises(ValueError, match="Argument to inv must have shape"):
        jax.jit(jnp.linalg.inv)(eye[:2])
    assert served.declined.keys() == {
        ("inv", "no batch axes"),
        ("det", "the library is as fast"),
        ("eigh", "the matrices are too large"),
        ("cholesky", "an option that we lack"),
        ("inv", "arguments that we do not take"),
    }


def test_a_failed_matrix_raises_only_on_request(served):
    x = np.stack([np.eye(2), -np.eye(2)]).astype("float32")
    np.testing.assert_array_equal(jax.vmap(jnp.linalg.cholesky)(x), theirs("cholesky")(x))
    with pytest.raises(LinAlgError, match=r"matrix \[1\]"), errstate("raise"):
        jnp.linalg.cholesky(x)
    assert served.calls == {"cholesky": 2}


def test_our_fallbacks_reach_the_originals(served):
    """An exported program has none of our kernels."""
    x = jax.ShapeDtypeStruct((3, 3), "float32")
    for function in (jnp.linalg.eigvalsh, linalg.svdvals):
        assert "lapack" in jax.export.export(jax.jit(function), platforms=["cpu"])(x).mlir_module()
    assert (served.calls, served.declined) == ({"eigvalsh": 1}, {})


@pytest.mark.slow
def test_a_script_is_covered_and_reported(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import xla_linalg.jax, jax\n"
        "jax.eval_shape(jax.vmap(jax.numpy.linalg.inv), jax.ShapeDtypeStruct((9, 3, 3), 'float32'))"
    )
    command = [sys.executable, "-m", "xla_linalg", "run", "--report", script]
    variables = ENVIRONMENT | {"JAX_PLATFORMS": "cpu"}
    report = subprocess.run(command, env=variables, capture_output=True, text=True).stderr
    assert "served 1 call" in report
    assert "inv       3x3 float32 cpu" in report
