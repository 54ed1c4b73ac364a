"""Keeps a sharded batch sharded: each device plans and runs a step on its own problems.

A matrix is never divided. An operand that is sharded along an axis of its matrices is gathered.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from ..core.types import Array
from ._compat import tile_counts
from .steps import Labels, Step

Bind = Callable[[Step, Sequence[Array]], Sequence[Array]]


def is_explicitly_sharded(*kinds: Any) -> bool:
    return any(names is not None for kind in kinds for names in kind.sharding.spec)


def mesh_around(ctx: Any) -> Any:
    """If a step is lowered in a `shard_map` that leaves some axes to XLA, return it and those."""
    context = ctx.module_context.axis_context
    if not isinstance(context, mlir.SPMDAxisContext):
        return None
    mesh = context.mesh
    names = tuple(x for x in mesh.auto_axes if x not in context.manual_axes and mesh.shape[x] > 1)
    return (mesh, names) if names else None


def is_left_to_xla(ctx: Any) -> bool:
    """Say whether XLA's partitioner will divide the step that is being lowered."""
    context = ctx.module_context.axis_context
    if not isinstance(context, mlir.ShardingContext) or context.num_devices == 1:
        return bool(mesh_around(ctx))
    return context.abstract_mesh is not None and bool(context.abstract_mesh.auto_axes)


class Division:
    """Gives each label the axes of the mesh that some operand or result has for it."""

    def __init__(self, labels: Labels, mesh: Any, arrays: Sequence[Any]) -> None:
        """`arrays` describe the operands, and then any of the results."""
        self._labels, self._names = labels, dict[int, tuple[Any, ...]]()
        self.mesh, self._sizes = mesh, mesh.shape
        for own, x in zip((*labels.operands, *labels.results), arrays, strict=False):
            for label, extent, entry in zip(
                own, x.shape, getattr(x.sharding, "spec", ()), strict=False
            ):
                names = entry if isinstance(entry, tuple) else () if entry is None else (entry,)
                is_free = self.mesh_axes.isdisjoint(names)
                if label is not None and names and is_free and extent % self._count(names) == 0:
                    self._names.setdefault(label, names)
        self.operands, self.results = (
            tuple(NamedSharding(mesh, PartitionSpec(*map(self._names.get, own))) for own in side)  # type: ignore[arg-type]
            for side in (labels.operands, labels.results)
        )

    @property
    def mesh_axes(self) -> set[Any]:
        return {name for names in self._names.values() for name in names}

    def _count(self, names: Sequence[Any]) -> int:
        return math.prod(self._sizes[name] for name in names)

    def run(self, bind: Bind, step: Step, *shards: Array) -> tuple[Array, ...]:
        """Run one device's share, and finish the sums over the batch that it begins."""
        outputs = bind(step.share({k: self._count(x) for k, x in self._names.items()}), shards)
        across = (
            tuple(name for label in summed for name in self._names.get(label, ()))
            for summed in self._labels.summed
        )
        return tuple(
            self._sum(y, names) if names else y for y, names in zip(outputs, across, strict=True)
        )

    def _sum(self, y: Array, names: Sequence[Any]) -> Array:
        return jax.lax.psum(y, names)


class _DivisionByTiles(Division):
    """Within a `shard_map`, XLA says how many tiles an array has, but not along which mesh axes."""

    def __init__(self, labels: Labels, arrays: Sequence[Any], mesh: Any, automatic: Any) -> None:
        most = max(arrays, key=lambda x: math.prod(tile_counts(x)[: x.ndim]))
        counts = tile_counts(most) or (1,)
        tiles = AbstractMesh(counts, tuple(f"tiles{k}" for k in range(len(counts))))
        spec = tiles.axis_names[: most.ndim]
        if any(labels.summed):  # A sum takes all the devices, so only one axis may be divided.
            longest = max(spec, key=tiles.shape.get, default=None)
            spec = [x if x == longest else None for x in spec]
        named = most.update(sharding=NamedSharding(tiles, PartitionSpec(*spec)))
        super().__init__(labels, tiles, [named if x is most else x for x in arrays])
        self.mesh, self._automatic = mesh, automatic

    def _sum(self, y: Array, names: Sequence[Any]) -> Array:
        replicas = math.prod(self._sizes.values()) // self._count(names)
        return jax.lax.psum(y, self._automatic) / replicas


def typed_division(step: Step, kinds: Sequence[Any]) -> Division | None:
    """For a mesh whose axes are explicit, so that tracing knows each array's sharding."""
    labels = step.labels([x.shape for x in kinds])
    mesh = next(x.sharding.mesh for x in kinds if is_explicitly_sharded(x))
    return labels and Division(labels, mesh, kinds)


def by_types(bind: Bind, step: Step, *arrays: Array) -> Sequence[Array]:
    """The operands must lie as their `typed_division` says."""
    division = typed_division(step, [*map(jax.typeof, arrays)])
    assert division
    on_shards = jax.shard_map(
        partial(division.run, bind, step),
        mesh=division.mesh,
        in_specs=tuple(x.spec for x in division.operands),
        out_specs=tuple(x.spec for x in division.results),
        axis_names=division.mesh_axes,
    )
    return tuple(on_shards(*arrays))


def by_partitioner(bind: Bind, step: Step, around: Any, *arrays: Array) -> Sequence[Array]:
    """For a program whose shardings XLA chooses. It calls back with them while it compiles."""
    if step.is_a_reduction or (labels := step.labels([x.shape for x in arrays])) is None:
        return step.spread_out(*arrays)
    has_64_bits = jax.enable_x64.value

    def divided(mesh: Any, *sharded: Any) -> Division:
        if around:
            return _DivisionByTiles(labels, sharded, *around)
        return Division(labels, mesh, sharded)

    def partition(mesh: Any, operands: Sequence[Any], results: Sequence[Any]) -> Any:
        division = divided(mesh, *operands, *results)

        def run(*shards: Array) -> tuple[Array, ...]:
            with jax.enable_x64(has_64_bits):  # XLA calls from a thread of its own.
                return division.run(bind, step, *shards)

        return division.mesh, run, division.results, division.operands

    partitioned = custom_partitioning(lambda *whole: bind(step, whole))
    partitioned.def_partition(
        partition,
        lambda mesh, operands, results: divided(mesh, *operands).results,
        **_rule(labels),
    )
    return tuple(partitioned(*arrays))


def _rule(labels: Labels) -> dict[str, Any]:
    """Tell Shardy which axes go together, in its notation, which is like that of einsum."""
    whole = list[str]()

    def name(label: int | None) -> str:
        if label is not None:
            return f"batch{abs(label)}"
        whole.append(f"whole{len(whole)}")
        return whole[-1]

    sides = (", ".join(" ".join(map(name, own)) for own in side) for side in labels[:2])
    return {"sharding_rule": " -> ".join(sides), "need_replication_factors": tuple(whole)}
