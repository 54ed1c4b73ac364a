"""JAX's dtypes and settings, failures, and what `explain` says."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xla_linalg
from xla_linalg import LinAlgError, errstate, explain, linalg

from ..support import targets
from ..support.calls import CALLS, assert_close, directly
from ..support.families import gaussian, invertible, well_conditioned
from ..support.processes import ENVIRONMENT

TARGETS = targets.JAX_KERNELS
# Their vectors have a free phase, and the values of eig come in any order.
NOT_UNIQUE = {"eigh", "eigh_generalized", "eig", "eigvals", "svd"}
PORTABLE = {"inv_slogdet", "lu_solve", "geqrf", "orgqr", "ormqr", "matrix_exp"}


@targets.only(targets.JAX)
@targets.repeats(lambda target, call: "library" in target and call.name not in PORTABLE)
@pytest.mark.parametrize("call", [x for x in CALLS if x.name not in NOT_UNIQUE], ids=str)
def test_every_function_without_64_bits(target, call):
    arrays = call.arrays((2,), 3, "complex64")
    expected = jax.tree.map(np.asarray, call.on(directly, arrays))
    expected = jax.tree.map(lambda y: y.astype("int32") if y.dtype == "int64" else y, expected)
    with jax.enable_x64(False):
        assert_close(call.on(target.run, arrays), expected)


@pytest.mark.parametrize(
    ("x64", "dtypes", "expected"),
    [
        (False, ("int32", "int32"), "float32"),
        (True, ("int32", "bool"), "float64"),
        (True, ("int32", "float32"), "float32"),
        (True, ("bfloat16", "bfloat16"), "bfloat16"),
        (True, ("float16", "bfloat16"), "float32"),
        (True, ("float16", float), "float16"),
        (True, ("float32", complex), "complex64"),
    ],
)
def test_dtypes_follow_jaxs_promotion(target, x64, dtypes, expected):
    """A Python type stands for a weakly typed array."""
    with jax.enable_x64(x64):
        first, second = dtypes
        b = jnp.full((2, 1), second(1)) if callable(second) else jnp.ones((2, 1), second)
        x = linalg.solve(jnp.asarray([[4, 0], [1, 2]], first), b)
    assert (x.dtype, x.weak_type) == (expected, False)
    assert np.asarray(x).ravel().tolist() == [0.25, 0.375]


def test_numpy_arrays_may_stand_beside_jaxs(target):
    a, b = invertible((3, 3), "float64"), gaussian((3, 1), "float32")
    with jax.enable_x64(False):
        x = linalg.solve(a, target.put(b))
    assert xla_linalg.namespace(x) is xla_linalg.namespace(a, x) is xla_linalg.jax
    assert_close(np.asarray(x), np.linalg.solve(a, b).astype("float32"))


def test_jaxs_strict_settings_concern_only_the_users_code(target):
    x = well_conditioned((2, 3, 3), "complex64")
    gradient = jax.grad(lambda x: linalg.funmh(x, jnp.square)[0, 0, 0].real)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert jax.jit(gradient).lower(x).out_info.shape == x.shape
    with jax.disable_jit():
        assert_close(np.asarray(linalg.inv(target.put(x))), np.linalg.inv(x))


def test_debug_nans_names_the_function(target):
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="encountered in inv"):
        linalg.inv(target.put(np.zeros((2, 2))))


def test_bad_input_gets_our_errors(target):
    with pytest.raises(ValueError, match=r"^inv: .*\(2, 3\): not square"):
        jax.jit(linalg.inv)(np.ones((2, 3)))
    for x in (jax.random.split(jax.random.key(0), (2, 2)), jnp.ones((2, 2), jnp.float8_e4m3fn)):
        with pytest.raises(TypeError, match=r"^inv: needs a boolean, integer, or floating dtype"):
            linalg.inv(x)


@targets.only(targets.JAX)
def test_the_modes_that_raise_work_eagerly_and_say_why_not_under_jit(target):
    x = well_conditioned((3, 3, 3), "float32")
    x[1, 1, 1] = -1
    x = target.put(x)
    assert np.isnan(linalg.cholesky(x)).all(axis=(1, 2)).tolist() == [False, True, False]
    traced_before = jax.jit(lambda x: linalg.cholesky(x))
    assert np.isnan(traced_before(x)[1]).all()
    for mode in ("raise", "defer"):
        with pytest.raises(LinAlgError, match=r"^cholesky: matrix \[1\] .*pivot 2"), errstate(mode):
            linalg.cholesky(x)
        with pytest.raises(RuntimeError, match=r"^cholesky: .*under jit.*_ex"), errstate(mode):
            traced_before(x)
    with errstate("raise"), errstate("nan"):
        assert np.isnan(traced_before(x)[1]).all()
    with errstate("raise"):
        assert jax.jit(linalg.cholesky_ex)(x).info.tolist() == [0, 2, 0]


@targets.only(targets.JAX)
def test_explain_names_the_route_of_the_arrays_platform(target):
    small, large = (target.put(np.ones((50, n, n), "float32")) for n in (3, 64))
    plan = explain(linalg.inv, small)
    assert plan.route == (
        f"{target.route_prefix}inv" if target.has_kernels else "jax:lu_factor + jax:lu_solve"
    )
    assert plan.blocks_host == (not target.on_gpu)
    assert explain(linalg.matmul, large, large).route == "jax:matmul"
    middle = large[:, :28, :28]
    assert (explain(linalg.matmul, middle, middle).route == "jax:matmul") != target.is_simd


@targets.only(["jax-cpu-simd"])
def test_only_a_public_product_follows_the_switch_for_tf32(target):
    def precisions(function, *arrays):
        with jax.default_matmul_precision("default"):
            text = jax.jit(function).lower(*arrays).as_text()
        return {"HIGHEST" in line for line in text.splitlines() if "dot_general" in line}

    x = np.ones((40, 40), "float32")
    assert precisions(linalg.matmul, x, x) == {False}
    assert precisions(jax.value_and_grad(lambda x: linalg.matrix_power(x, 3).sum()), x) == {True}


@targets.only(["jax-cuda-kernels"])
def test_a_replayed_command_buffer_reads_new_arrays(target):
    """XLA captures a run of launches as one CUDA graph."""

    @jax.jit
    def chain(x):
        for _ in range(8):
            x = 1.01 * linalg.inv(x)
        return x

    arrays = [target.put(invertible((1000, 4, 4), "float64", seed)) for seed in range(6)]
    for x, y in zip(arrays, [*map(chain, arrays)], strict=True):
        assert_close(np.asarray(y), np.asarray(x), ulps=10_000)


@targets.only(["jax-cpu-simd", "jax-cpu-library"])
def test_cholesky_solve_of_a_large_batch_returns(target):
    """Two of JAX's LU factorisations at once could each wait for the other's threads."""
    factor, b = np.broadcast_to(2 * np.eye(8, dtype="f4"), (20_000, 8, 8)), np.ones((8, 1), "f4")
    assert (np.asarray(jax.jit(linalg.cholesky_solve)(b, factor)) == 0.25).all()


@pytest.mark.slow
def test_a_user_of_jax_needs_neither_torch_nor_cupy():
    code = """
import sys
sys.modules.update(torch=None, cupy=None)
import jax, xla_linalg, xla_linalg.jax as xp
print(jax.grad(xla_linalg.fuse(lambda x: xp.linalg.det(x @ x)))(2 * xp.eye(1)))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], env=ENVIRONMENT, text=True)
    assert printed.strip() == "[[4.]]"
