"""Keeps a sharded batch sharded: each device plans and runs a step on its own problems.

A matrix is never divided. An operand that is sharded along an axis of its matrices is gathered.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

from ..core.types import Array, Shape
from .steps import Function, StackedStep, Step

MeshAxes = tuple[Any, ...]


def is_explicitly_sharded(kind: Any) -> bool:
    return any(names is not None for names in kind.sharding.spec)


def is_left_to_xla(ctx: Any) -> bool:
    """Say whether XLA's partitioner will divide the step that is being lowered."""
    context = ctx.module_context.axis_context
    if not isinstance(context, mlir.ShardingContext) or context.num_devices == 1:
        return False
    meshes = (x.sharding.mesh for x in ctx.avals_in)
    return not any(mesh.explicit_axes and not mesh.auto_axes for mesh in meshes)


class _Division:
    """Gives each batch axis the axes of the mesh that some operand or result has for it."""

    def __init__(
        self, step: StackedStep, mesh: Any, shapes: Sequence[Shape], specs: Sequence[Any]
    ) -> None:
        """`specs` are those of the operands, and then any of the results."""
        self._step, self._batches, whole = step, step.batches(shapes), step.batch(shapes)
        self._made = [y.batch(whole) for y in step.results]
        self._names: dict[int, MeshAxes] = {}
        for batch, spec in zip((*self._batches, *self._made), specs, strict=False):
            for axis, (extent, entry) in enumerate(zip(batch, spec, strict=False), -len(batch)):
                names = entry if isinstance(entry, tuple) else () if entry is None else (entry,)
                is_free = not any(x in taken for taken in self._names.values() for x in names)
                if names and is_free and extent % math.prod(mesh.shape[x] for x in names) == 0:
                    self._names.setdefault(axis, names)
        self.operands, self.results = (
            tuple(map(self._spec, batches)) for batches in (self._batches, self._made)
        )

    def _spec(self, batch: Shape) -> PartitionSpec:
        axes = enumerate(batch, -len(batch))
        return PartitionSpec(*(None if extent == 1 else self._names.get(k) for k, extent in axes))

    def summed(self, outputs: Sequence[Array]) -> tuple[Array, ...]:
        """Finish the sums over the batch that each device has begun."""
        across = [
            tuple(name for axis in y.summed for name in self._names.get(axis, ()))
            for y in self._step.results
        ]
        return tuple(
            jax.lax.psum(y, names) if names else y for y, names in zip(outputs, across, strict=True)
        )


def by_types(step: Step, run: Function, arrays: Sequence[Array]) -> Sequence[Array]:
    """For a mesh whose axes are explicit, so that tracing knows each array's sharding."""
    if not (isinstance(step, StackedStep) and step.is_quicker_in_shards):
        return step.recorded(*arrays)
    shardings = [jax.typeof(x).sharding for x in arrays]
    mesh = next(x.mesh for x in shardings if not x.mesh.empty)
    division = _Division(step, mesh, [x.shape for x in arrays], [x.spec for x in shardings])
    placed = jax.sharding.reshard([*arrays], [NamedSharding(mesh, x) for x in division.operands])
    on_shards = jax.shard_map(
        lambda *shards: division.summed(run(*shards)),
        mesh=mesh,
        in_specs=division.operands,
        out_specs=division.results,
        axis_names=set(mesh.explicit_axes),
    )
    return tuple(on_shards(*placed))


def by_partitioner(step: Step, run: Function, *arrays: Array) -> Sequence[Array]:
    """For a program whose shardings XLA chooses. It calls back with them while it compiles."""
    if not (isinstance(step, StackedStep) and step.is_quicker_in_shards):
        return step.recorded(*arrays)

    def divided(mesh: Any, operands: Sequence[Any], results: Sequence[Any]) -> _Division:
        specs = [getattr(x.sharding, "spec", ()) for x in (*operands, *results)]
        return _Division(step, mesh, [x.shape for x in operands], specs)

    def named(mesh: Any, specs: Sequence[PartitionSpec]) -> tuple[NamedSharding, ...]:
        return tuple(NamedSharding(mesh, spec) for spec in specs)

    def partition(mesh: Any, operands: Sequence[Any], results: Sequence[Any]) -> Any:
        division = divided(mesh, operands, results)
        shardings = named(mesh, division.results), named(mesh, division.operands)
        return mesh, lambda *shards: division.summed(run(*shards)), *shardings

    partitioned = custom_partitioning(run)
    rule, factors = _rule(step, [x.shape for x in arrays])
    partitioned.def_partition(
        partition,
        lambda mesh, operands, results: named(mesh, divided(mesh, operands, ()).results),
        sharding_rule=rule,
        **factors,
    )
    return tuple(partitioned(*arrays))


def _rule(step: StackedStep, shapes: Sequence[Shape]) -> tuple[str, dict[str, Any]]:
    """Tell Shardy which axes go together, in its notation, which is like that of einsum."""
    whole, kept = step.batch(shapes), list[str]()

    def term(batch: Shape, rank: int) -> str:
        names = []
        for axis, extent in enumerate((*batch, *[1] * rank), -len(batch)):
            names.append(f"own{len(kept)}" if extent == 1 else f"batch{-axis}")
            kept.extend(names[-1:] * (extent == 1))
        return " ".join(names)

    operands = ", ".join(map(term, step.batches(shapes), step.ranks))
    results = ", ".join(term(y.batch(whole), len(y.core)) for y in step.results)
    return f"{operands} -> {results}", {"need_replication_factors": tuple(kept)}
