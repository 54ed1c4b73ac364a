"""What our primitive can stand for.

Our kernels are opaque to JAX. So each step also has a form that JAX can transform, which serves
wherever the step knows no quicker way.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from ..core.derivative import Derivatives
from ..core.shapes import broadcast
from ..core.types import Array, Axes, Layout, Shape, dense_strides

if TYPE_CHECKING:
    from .executor import Executor

Function = Callable[..., Sequence[Array]]
MappedAxes = Sequence[int | None]  # where each operand has the axis of a vmap, if at all
Mapped = tuple[Sequence[Array], MappedAxes]


class Labels(NamedTuple):
    """Numbers the axes along which a step can be divided. The others have None."""

    operands: Sequence[tuple[int | None, ...]]
    results: Sequence[tuple[int | None, ...]]
    summed: Sequence[Axes]  # those along which the shares of each result must be added


class Step(ABC):
    """It must be hashable, since JAX's caches compare the parameters of a primitive."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def outputs(self, shapes: Sequence[Shape]) -> Sequence[tuple[Shape, str]]:
        """Return their shapes and dtypes."""

    @abstractmethod
    def compute(self, on: Executor, arrays: Sequence[Array]) -> Sequence[Array]:
        """Run by the quickest route of a platform."""

    @abstractmethod
    def recorded(self, *arrays: Array) -> Sequence[Array]:
        """Compute the same from other steps and from JAX's functions."""

    def jvp(
        self, arrays: Sequence[Array], tangents: Derivatives
    ) -> tuple[Sequence[Array], Derivatives]:
        return jvp_of(self.recorded, arrays, tangents)

    def mapped(self, arrays: Sequence[Array], axes: MappedAxes) -> Mapped:
        return vmap_of(self.recorded, arrays, axes)

    def is_linear(
        self, arrays: Sequence[Array], places: Sequence[int], used: Sequence[int]
    ) -> bool:
        """Say whether the outputs that are `used` are linear in these operands together."""
        return False

    def pruned(self, used: Sequence[bool]) -> Step | None:
        """Return a step with only these outputs, if that is less work."""
        return None

    @abstractmethod
    def labels(self, shapes: Sequence[Shape]) -> Labels | None:
        """Return None if it is better `spread_out` than divided."""

    @property
    def is_a_reduction(self) -> bool:
        """Say whether it is best `spread_out` wherever XLA chooses the shardings."""
        return False

    def share(self, counts: Mapping[int, int]) -> Step:
        """Return the step for one device, if the axes with these labels are cut into so many."""
        return self

    def spread_out(self, *arrays: Array) -> Sequence[Array]:
        """Compute the same in steps that XLA can shard as it likes. They need no derivative."""
        return self.recorded(*arrays)

    def __repr__(self) -> str:
        return self.name


class Result(NamedTuple):
    core: Shape
    dtype: str
    summed: Axes = ()  # batch axes, counted from the last, which keep an extent of 1

    def batch(self, whole: Shape) -> Shape:
        return tuple(1 if k in self.summed else x for k, x in enumerate(whole, -len(whole)))


class StackedStep(Step):
    """A batch of independent problems, along the leading axes of its operands, which broadcast."""

    ranks: tuple[int, ...]  # of each operand in one problem
    results: tuple[Result, ...]

    def batches(self, shapes: Sequence[Shape]) -> list[Shape]:
        return [x[: len(x) - rank] for x, rank in zip(shapes, self.ranks, strict=True)]

    def batch(self, shapes: Sequence[Shape]) -> Shape:
        return broadcast(self.batches(shapes), shapes)

    def outputs(self, shapes: Sequence[Shape]) -> Sequence[tuple[Shape, str]]:
        whole = self.batch(shapes)
        return [(y.batch(whole) + y.core, y.dtype) for y in self.results]

    def labels(self, shapes: Sequence[Shape]) -> Labels | None:
        def of(batch: Shape, rank: int) -> tuple[int | None, ...]:
            axes = enumerate(batch, -len(batch))
            return *(None if extent == 1 else axis for axis, extent in axes), *[None] * rank

        whole = self.batch(shapes)
        return Labels(
            [*map(of, self.batches(shapes), self.ranks)],
            [of(y.batch(whole), len(y.core)) for y in self.results],
            [y.summed for y in self.results],
        )

    def mapped(self, arrays: Sequence[Array], axes: MappedAxes) -> Mapped:
        """The mapped axis becomes one more batch axis, ahead of all the others."""
        from .primitive import bind

        operands = [*zip(arrays, axes, self.ranks, strict=True)]
        depths = [x.ndim - rank - (axis is not None) for x, axis, rank in operands]
        moved = [
            x
            if axis is None
            else jnp.expand_dims(jnp.moveaxis(x, axis, 0), range(1, 1 + max(depths) - depth))
            for (x, axis, _), depth in zip(operands, depths, strict=True)
        ]
        return bind(self, moved), [0] * len(self.results)


def summed_axes(batch: Shape, whole: Shape) -> Axes:
    """Return the axes along which an operand with this batch is shared."""
    return tuple(
        k for k in range(-len(whole), 0) if whole[k] != 1 and (-k > len(batch) or batch[k] == 1)
    )


def cores_of(arrays: Sequence[Array], ranks: Sequence[int]) -> tuple[tuple[Shape, str], ...]:
    """Return the shape and dtype of each array in one problem."""
    pairs = zip(arrays, ranks, strict=False)
    return tuple((x.shape[x.ndim - rank :], x.dtype.name) for x, rank in pairs)


def dense(shape: Shape, dtype: str, on: Executor) -> Layout:
    return Layout(shape, dense_strides(shape), dtype, on.device)


def given(derivatives: Derivatives) -> tuple[int, ...]:
    """Return the places of those that are not zero."""
    return tuple(place for place, d in enumerate(derivatives) if d is not None)


def spread(places: Sequence[int], values: Sequence[Array], count: int) -> list[Array | None]:
    return [*map(dict(zip(places, values, strict=True)).get, range(count))]


def _of_some(function: Function, arrays: Sequence[Array], places: Sequence[int]) -> Function:
    def of_some(*some: Array) -> list[Array]:
        varied = dict(zip(places, some, strict=True))
        return [*function(*(varied.get(place, x) for place, x in enumerate(arrays)))]

    return of_some


def jvp_of(
    function: Function, arrays: Sequence[Array], tangents: Derivatives
) -> tuple[Sequence[Array], Derivatives]:
    places = given(tangents)
    points, directions = ([xs[place] for place in places] for xs in (arrays, tangents))
    outputs, pushed = jax.jvp(_of_some(function, arrays, places), points, directions)
    return outputs, [None if d.dtype == jax.dtypes.float0 else d for d in pushed]


def vjp_of(
    function: Function, arrays: Sequence[Array], wanted: Sequence[int], cotangents: Derivatives
) -> Sequence[Array]:
    """Return the cotangents of the `wanted` operands. The rules see which outputs have none."""
    used, whole = given(cotangents), _of_some(function, arrays, wanted)

    def of_used(*some: Array) -> list[Array]:
        return [*map(whole(*some).__getitem__, used)]

    outputs, pull_back = jax.vjp(of_used, *(arrays[place] for place in wanted))
    pairs = zip(used, outputs, strict=True)
    return tuple(pull_back([like(jax.typeof(y), cotangents[place]) for place, y in pairs]))


def vmap_of(function: Function, arrays: Sequence[Array], axes: MappedAxes) -> Mapped:
    outputs = jax.vmap(lambda *xs: [*function(*xs)], tuple(axes))(*arrays)
    return outputs, [0] * len(outputs)


def like(kind: jax.core.ShapedArray, x: Array) -> Array:
    """Give it this shape and dtype and, within `shard_map`, these axes to vary over."""
    x = jnp.broadcast_to(jax.lax.convert_element_type(x, kind.dtype), kind.shape)
    return varying(x, kind.manual_axis_type.varying)


def varying(x: Array, mesh_axes: frozenset[object]) -> Array:
    lacking = mesh_axes - jax.typeof(x).manual_axis_type.varying
    return jax.lax.pcast(x, tuple(sorted(lacking, key=str)), to="varying") if lacking else x
