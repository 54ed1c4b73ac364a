"""A sharded batch stays sharded, forward and backward, and still runs our kernels."""

import re
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from xla_linalg import fuse, linalg

from ..support import targets
from ..support.families import gaussian, well_conditioned
from .differences import along, assert_near, difference, gradient_of

TARGETS = ["jax-cpu-simd"]
BATCH = PartitionSpec("rows", "columns")


def _plain(a, shared, b):
    terms = linalg.solve(a, b) * linalg.cholesky_solve(b, shared) * linalg.eigvalsh(a)[..., None]
    return terms.sum()


def _mapped(a, shared, b):
    return jax.vmap(_plain, (0, None, 0))(a, shared, b).sum()


def _fusible(a, shared, b):
    return (linalg.solve(a + shared, b) ** 2).mean()


def arguments():
    a, b = well_conditioned((4, 6, 3, 3), "float64"), gaussian((4, 6, 3, 1), "float64")
    return [a, well_conditioned((3, 3), "float64", 1), b]


def mesh_of(kind):
    return jax.make_mesh((2, 2), BATCH, (kind,) * 2, devices=jax.devices("cpu"))


def placed(mesh, arrays, spec=BATCH):
    specs = (spec if x.ndim > 2 else PartitionSpec() for x in arrays)
    return jax.device_put(arrays, [NamedSharding(mesh, x) for x in specs])


def assert_sharded_and_right(loss, plain, mesh):
    arrays = arguments()
    compiled = jax.jit(gradient_of(loss, 3)).lower(*placed(mesh, arrays)).compile()
    text = compiled.as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", text)
    assert not re.search(r"f64\[4,6,", text)
    assert "xla_linalg_cpu" in text
    gradients = compiled(*placed(mesh, arrays))
    assert gradients[0].sharding.shard_shape(arrays[0].shape) == (2, 3, 3, 3)
    directions = [gaussian(x.shape, "float64", 5) for x in arrays]
    assert_near(
        along(map(np.asarray, gradients), directions), difference(plain, arrays, directions)
    )
    return text.count('custom_call_target="xla_linalg_cpu"')


@pytest.mark.parametrize(
    ("kind", "loss"), [*product([AxisType.Auto, AxisType.Explicit], [_plain, _mapped])]
)
def test_jit(target, kind, loss):
    with jax.set_mesh(mesh_of(kind) if kind is AxisType.Explicit else None):
        assert_sharded_and_right(loss, _plain, mesh_of(kind))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_fused_function(target, kind):
    with jax.set_mesh(mesh_of(kind) if kind is AxisType.Explicit else None):
        assert assert_sharded_and_right(fuse(_fusible), _fusible, mesh_of(kind)) == 1


@pytest.mark.parametrize(("loss", "plain"), [(_plain, _plain), (fuse(_fusible), _fusible)])
def test_shard_map(target, loss, plain):
    mesh, total = mesh_of(AxisType.Auto), jax.lax.psum if plain is _plain else jax.lax.pmean
    on_shards = jax.shard_map(
        lambda *arrays: total(loss(*arrays), tuple(BATCH)),
        mesh=mesh,
        in_specs=(BATCH, PartitionSpec(), BATCH),
        out_specs=PartitionSpec(),
    )
    assert_sharded_and_right(on_shards, plain, mesh)


@pytest.mark.parametrize(("loss", "plain"), [(_plain, _plain), (fuse(_fusible), _fusible)])
def test_an_automatic_axis_within_a_shard_map_over_another(target, loss, plain):
    mesh, total = mesh_of(AxisType.Auto), jax.lax.psum if plain is _plain else jax.lax.pmean
    on_shards = jax.shard_map(
        lambda *arrays: total(loss(*arrays), "rows"),
        mesh=mesh,
        in_specs=(PartitionSpec("rows"), PartitionSpec(), PartitionSpec("rows")),
        out_specs=PartitionSpec(),
        axis_names={"rows"},
    )
    assert_sharded_and_right(on_shards, plain, mesh)


@pytest.mark.parametrize("spec", [(), ("rows",), ("columns",), ("columns", "rows")])
def test_a_shared_gradient_is_summed_once_over_two_automatic_axes(target, spec):
    mesh = jax.make_mesh(
        (1, 2, 2), ("stages", *BATCH), (AxisType.Auto,) * 3, devices=jax.devices("cpu")
    )
    loss, arrays = fuse(_fusible), arguments()
    specs = {"in_specs": PartitionSpec(), "out_specs": PartitionSpec(), "axis_names": {"stages"}}
    gradient = jax.jit(jax.shard_map(jax.grad(loss, 1), mesh=mesh, **specs))
    found, direction = gradient(*placed(mesh, arrays, PartitionSpec(*spec))), arrays[1]
    assert_near(along([found], [direction]), difference(_fusible, arrays, [0, direction, 0]))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_an_eager_call_gathers_only_the_axes_of_its_matrices(target, kind):
    x = well_conditioned((6, 4, 4), "float64")
    inverse = linalg.inv(*placed(mesh_of(kind), [x]))
    assert inverse.sharding.shard_shape(x.shape) == (3, 4, 4)
    assert_near(inverse, np.linalg.inv(x), 1e-12)


def test_the_norm_of_a_whole_batch_gathers_nothing(target):
    x = arguments()[0]
    (sharded,) = placed(mesh_of(AxisType.Auto), [x])
    compiled = jax.jit(jax.value_and_grad(linalg.vector_norm)).lower(sharded).compile()
    assert "all-gather" not in compiled.as_text()
    assert_near(compiled(sharded), (np.linalg.norm(x), x / np.linalg.norm(x)), 1e-12)


def test_each_example_of_a_sharded_batch_gets_its_gradient(target):
    arrays, mesh = arguments(), mesh_of(AxisType.Explicit)
    each = jax.jit(jax.vmap(jax.grad(_fusible, 1), (0, None, 0)))
    with jax.set_mesh(mesh):
        found = each(*placed(mesh, arrays))
    assert found.sharding.shard_shape(found.shape) == (2, 3, 3)
    assert_near(found, each(*arrays), 1e-12)


def test_a_fused_function_that_ties_the_batch_together(target):
    def function(a):
        return linalg.inv(a + jnp.mean(linalg.inv(a), axis=(0, 1)))

    a = arguments()[0]
    compiled = jax.jit(fuse(function)).lower(*placed(mesh_of(AxisType.Auto), [a])).compile()
    assert "all-gather" not in compiled.as_text()
    assert_near(compiled(*placed(mesh_of(AxisType.Auto), [a])), function(a), 1e-12)


@targets.only(["jax-cpu-library"])
def test_a_function_of_a_schur_form_stays_sharded_without_kernels(target):
    x = well_conditioned((2, 2, 4, 4), "complex128")
    root = linalg.sqrtm(*placed(mesh_of(AxisType.Auto), [x]))
    assert root.sharding.shard_shape(x.shape) == (1, 1, 4, 4)
    assert_near(np.asarray(root) @ np.asarray(root), x, 1e-12)
