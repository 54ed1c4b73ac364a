"""What a worker does with blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from .. import registry
from ..core.backend import Backend
from ..core.errors import not_finite
from ..core.operation import DECLARED, Operation
from ..core.ops import declare_all
from ..core.plan.planner import Plan
from ..core.types import Array, Options, Shape
from .request import ADVICE_FOR_UNKNOWN

OperandAxis: TypeAlias = tuple[int, int]  # an operand's position, and one of its axes

declare_all()  # A worker imports only this module, and must find every operation by its key.


@dataclass(frozen=True)
class Job:
    """A call without its arrays, in a form that pickles small and hashes alike everywhere."""

    key: str
    options: Options
    paired: tuple[tuple[OperandAxis, ...], ...] = ()  # axes of unknown sizes that must prove equal

    @property
    def operation(self) -> Operation:
        return DECLARED[self.key]

    def planned(self, blocks: Sequence[Array]) -> tuple[Backend, Plan, Sequence[Array]]:
        operation, arrays = self.operation, [*map(unwrapped, blocks)]
        for places in self.paired:
            sizes = {arrays[position].shape[axis] for position, axis in places}
            if len(sizes) > 1:  # Even a 1, which would broadcast within this block alone.
                raise ValueError(
                    f"{operation.name}: needs blocks of unknown size to match, but got lengths "
                    f"{sorted(sizes)}. {ADVICE_FOR_UNKNOWN}"
                )
        backend = registry.common_library(operation.name, arrays)
        if not isinstance(backend, Backend):
            raise TypeError(
                f"{operation.name}: needs NumPy or CuPy blocks, but got {backend.name}."
            )
        return backend, backend.planner.plan(operation, arrays, self.options), arrays


Failure: TypeAlias = tuple[Shape, int]  # a batch index and its code


class BlockResult(NamedTuple):
    """All outputs for one block of the batch."""

    outputs: Sequence[Array]
    batch: Shape
    failures: Sequence[Failure] = ()


def only_output(*blocks: Array, job: Job, new_axes: int = 0) -> Array:
    _, plan, arrays = job.planned(blocks)
    (y,), _ = plan.run(arrays, False)
    return y[(..., *[None] * new_axes)]


def ignoring_failures(*blocks: Array, job: Job) -> BlockResult:
    _, plan, arrays = job.planned(blocks)
    return BlockResult(plan.run(arrays, False)[0], plan.batch)


def with_codes(*blocks: Array, job: Job) -> BlockResult:
    backend, plan, arrays = job.planned(blocks)
    outputs, codes = plan.run(arrays, True)
    if codes is None:
        codes = backend.xp.zeros(plan.batch, dtype=backend.xp.int32, device=outputs[0].device)
    return BlockResult([*outputs, codes], plan.batch)


def noting_failures(*blocks: Array, job: Job, finite_only: bool) -> BlockResult:
    backend, plan, arrays = job.planned(blocks)
    outputs, codes = plan.run(arrays, True)
    if codes is None or not backend.xp.any(codes):
        return BlockResult(outputs, plan.batch)
    return BlockResult(
        outputs, plan.batch, failures_of(backend.to_numpy(codes), plan.columns, finite_only)
    )


def failures_of(codes: Array, columns: int, finite_only: bool) -> list[Failure]:
    failed = (codes != 0) & ~(finite_only & (codes == not_finite(columns)))
    return [(tuple(i), int(codes[*i])) for i in np.argwhere(failed).tolist()]


def unwrapped(block: Array) -> Array:
    """Dask puts a block in a list for each of its axes that the result lacks."""
    while isinstance(block, list):
        (block,) = block
    return block
