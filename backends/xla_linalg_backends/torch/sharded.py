"""The sharding rule for DTensors: batch axes stay sharded, and all other axes are gathered.

Each process then makes an ordinary call on its own matrices. One rule thus serves every function
and its derivatives, whose formulas never meet a DTensor.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from ..core.operation import Operation
from ..core.plan.batch_axes import BatchAxes, batch_axes
from ..core.plan.planner import Plan, Planner
from ..core.types import Array, Options, Outcome, Shape, dense_strides
from .operators import no_failures


class _Split(NamedTuple):
    """The axis of the results that one axis of the mesh divides."""

    axis: int
    size: int


def plan(planner: Planner, operation: Operation, arrays: Sequence[Array], options: Options) -> Plan:
    layouts = planner.describe(operation, arrays)
    problem, layout = planner.check(operation, layouts, options)[0], layouts[0]
    sharded = [x for x in arrays if isinstance(x, DTensor)]
    if any(x.ndim and not isinstance(x, DTensor) for x in arrays):
        raise TypeError(
            f"{operation.name}: got a DTensor and a plain tensor, which may differ between "
            "processes. Convert it with distribute_tensor."
        )
    if any(x.device_mesh != sharded[0].device_mesh for x in sharded):
        raise ValueError(f"{operation.name}: needs DTensors on one device mesh.")
    axes = batch_axes(operation, problem, [tuple(x.shape) for x in arrays], options)
    mesh = sharded[0].device_mesh

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        arrays = [x if isinstance(x, DTensor) else DTensor.from_local(x, mesh) for x in arrays]
        splits = [_split(arrays, axes, mesh_axis) for mesh_axis in range(mesh.ndim)]
        shards = [_shard(x, own, splits) for x, own in zip(arrays, axes, strict=True)]
        local = planner.plan(operation, shards, options)
        outputs, codes = local.run(shards, with_codes)
        if codes is None and with_codes and operation.derivative and operation.can_fail:
            codes = no_failures(local)  # Another process may have some.

        def distributed(y: Array) -> Array:
            sizes = dict(filter(None, splits))
            shape = tuple(sizes.get(axis, size) for axis, size in enumerate(y.shape))
            placements = [Shard(split.axis) if split else Replicate() for split in splits]
            return _from_local(y, mesh, placements, shape)

        # Only calls on stacked matrices return their codes, whose axes are then the leading ones.
        wanted = with_codes and codes is not None and codes.shape == outputs[0].shape[: codes.ndim]
        return [*map(distributed, outputs)], distributed(codes) if wanted else None

    columns = problem.sizes.get("n", 0)
    return Plan(run, layout.device, layout.device == "cpu", problem.batch, columns)


def _split(arrays: Sequence[Array], axes: Sequence[BatchAxes], mesh_axis: int) -> _Split | None:
    """Follow the first operand that this axis of the mesh shards along a batch axis."""
    for x, own in zip(arrays, axes, strict=True):
        placement = x.placements[mesh_axis]
        if type(placement) is Shard and placement.dim in own and x.shape[placement.dim] != 1:
            return _Split(own[placement.dim], x.shape[placement.dim])
    return None


def _shard(x: Array, own: BatchAxes, splits: Sequence[_Split | None]) -> Array:
    """Return what this process needs of an operand."""
    along = {_Split(theirs, x.shape[axis]): Shard(axis) for axis, theirs in own.items()}
    wanted: list[Placement] = [along[split] if split in along else Replicate() for split in splits]
    # An operand that is broadcast along a split gets a term of its gradient from each process.
    of_gradient = [
        Partial() if split and split not in along else placement
        for split, placement in zip(splits, wanted, strict=True)
    ]
    return _local(x, wanted, of_gradient)


def table_on_shards(table: Callable[..., Array], w: Array, *others: Array) -> Array:
    """Make a square matrix for each vector of `w`, from operands that have its batch axes."""
    placements = list(w.placements)
    y = table(*(_local(x, placements, placements) for x in (w, *others)))
    return _from_local(y, w.device_mesh, placements, (*w.shape, w.shape[-1]))


def _from_local(y: Array, mesh: DeviceMesh, placements: Sequence[Placement], shape: Shape) -> Array:
    """The whole's shape must be given, since the shards may be uneven."""
    size, strides = torch.Size(shape), dense_strides(shape)
    return DTensor.from_local(y.contiguous(), mesh, placements, shape=size, stride=strides)


def _local(x: Array, wanted: list[Placement], of_gradient: list[Placement]) -> Array:
    if list(x.placements) == wanted == of_gradient:
        return x.to_local()
    local = x.redistribute(placements=wanted).to_local(grad_placements=of_gradient)
    return _ZerosForNone.apply(local)  # type: ignore[no-untyped-call]


class _ZerosForNone(torch.autograd.Function):
    """Our rules give None for a gradient of zero, on which `redistribute` fails."""

    @staticmethod
    def forward(ctx: object, x: Array) -> Array:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: object, gradient: Array) -> Array:
        return gradient
