"""Plans sums over a batch: which problems each warp adds up, and the second pass."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core.dtypes import real_of
from ...core.types import Layout, Shape, dense_strides
from ...fusion.part import Access, Part
from ...fusion.strides import merged, strided
from ..device import Device
from ..launch_plan import Launch
from ..source import Source
from ..spec import MOST_WARPS, ceil_div, power_of_two_from
from .launch_operands import TYPES, item_bytes

_MOST_ROUNDS = 64  # of a warp, whose running sum would drift beyond that
# A warp takes several rounds only while each multiprocessor is left so many warps. The first
# shortens the second pass, and the second shrinks partial sums of more than so many bytes.
_AMPLE_WARPS, _ENOUGH_WARPS, _PARTIAL_BYTES = 128, 16, 256
_TERMS_PER_THREAD = 8  # of the second pass, which has that many loads in flight


class Division(NamedTuple):
    """The fields of `FusedArguments` in launch/fused_kernel.hpp that share out the batch."""

    problems: int
    segments: int
    segment_length: int
    segments_per_warp: int
    warps_per_segment: int
    span: int

    @property
    def warps(self) -> int:
        return ceil_div(self.segments, self.segments_per_warp) * self.warps_per_segment


class PartialSums(NamedTuple):
    """One output's. A complex number counts as two real ones."""

    output: int
    dtype: str
    terms: int
    size: int  # of a core
    extents: Shape  # of the results
    strides: Shape  # of the same, in the output

    @property
    def results(self) -> int:
        return math.prod(self.extents)

    @property
    def bytes(self) -> int:
        return self.results * self.terms * item_bytes(self.dtype)


def divide(part: Part, per_warp: int, device: Device) -> Division:
    count = math.prod(part.batch)
    sums = [y for y in part.outputs if y.summed]
    if not sums:
        return Division(count, 1, count, 1, ceil_div(count, per_warp), per_warp)
    length = math.prod(part.batch[-min(y.summed for y in sums) :])
    segments = count // length
    if length <= per_warp:
        together = per_warp // length
        return Division(count, segments, length, together, 1, together * length)
    steps = ceil_div(length, per_warp)
    each = segments * steps // device.multiprocessors
    for_size = sum(y.size * item_bytes(y.node.dtype) for y in sums) // _PARTIAL_BYTES
    rounds = max(1, each // _AMPLE_WARPS, min(for_size, each // _ENOUGH_WARPS))
    warps = ceil_div(steps, min(rounds, _MOST_ROUNDS))
    return Division(count, segments, length, 1, warps, ceil_div(steps, warps) * per_warp)


def unfinished_sums(part: Part, division: Division) -> list[PartialSums]:
    """Leave out those that warps finish, in their place. A whole batch's sum never counts as such,
    so that a larger batch takes the same kernels."""
    sums = [
        _partial_sums(k, y, part.batch, division) for k, y in enumerate(part.outputs) if y.summed
    ]
    return [x for x in sums if x.terms > 1 or x.strides != (1,) or division.segments == 1]


def _partial_sums(output: int, y: Access, batch: Shape, division: Division) -> PartialSums:
    dtype, kept = y.node.dtype, len(batch) - y.summed
    parts = 1 if real_of(dtype) == dtype else 2
    place = strided(y, Layout(y.node.shape, dense_strides(y.node.shape), dtype, ""), kept)
    axes = [*zip(batch[:kept] + place.core, place.batch_strides + place.core_strides, strict=True)]
    axes = [(n, stride * parts) for n, stride in axes if n > 1] + [(2, 1)] * (parts - 1)
    extents, (strides,) = merged([n for n, _ in axes], [[stride for _, stride in axes]])
    terms = math.prod(batch[kept:]) // division.segment_length * division.warps_per_segment
    return PartialSums(output, real_of(dtype), terms, y.size * parts, extents, strides)


def second_pass(sums: Sequence[PartialSums], device: Device) -> Launch:
    """They have one dtype. Its pointers are the partial sums and the output of each in turn."""
    most = max(x.terms for x in sums)
    threads = 32 * (MOST_WARPS if most > 128 * _TERMS_PER_THREAD else 4)
    rank = max(len(x.extents) for x in sums)
    blocks, sizes = 0, []
    for x in sums:
        across = max(1, threads // power_of_two_from(ceil_div(x.terms, _TERMS_PER_THREAD)))
        while across < 32 and x.results >= 2 * across * device.multiprocessors:
            across *= 2  # Loads coalesce, and there are still blocks enough.
        padding = (1,) * (rank - len(x.extents))
        sizes += [blocks, x.results, x.terms, x.size, across]
        sizes += [*padding, *x.extents, *padding, *x.strides]
        blocks += ceil_div(x.results, across)
    dtype = sums[0].dtype
    body = (
        '#include "launch/batch_sum.hpp"\n'
        f"using Instance = xla_linalg::BatchSum<{TYPES[dtype]}, {len(sums)}, {rank}>;\n"
        "DEFINE_BLOCK_ENTRY(Instance)\n"
    )
    source = Source(f"xla_linalg_batch_sum_{dtype}", body)
    return Launch(source, blocks, threads // 32, 0, 0, 2 * len(sums), (blocks, *sizes))
