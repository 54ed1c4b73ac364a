"""Lines up the blocks of several operands, whose axes are labelled as in einsum."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import dask.array as da

from ..core.errors import blamed_on
from ..core.shapes import listed
from ..core.types import Array, Shape
from .chunks import chunks_of, rechunked
from .request import ADVICE_FOR_UNKNOWN, Request, is_unknown
from .tasks import Job, OperandAxis

Labels: TypeAlias = tuple[str, ...]


def batch_labels(rank: int) -> Labels:
    """Label axes from the end. These alone broadcast."""
    return tuple(f"batch{axis}" for axis in range(rank, 0, -1))


def own_labels(prefix: str, rank: int) -> Labels:
    return tuple(f"{prefix}{axis}" for axis in range(rank))


class Grid(NamedTuple):
    """Dask arrays that are split alike along the axes of each label."""

    job: Job
    operands: Sequence[Array]
    labels: Sequence[Labels]
    chunks: Mapping[str, Shape]

    def map(
        self, task: Callable[..., object], labels: Labels, meta: Array, collapsed: Labels = ()
    ) -> Array:
        """Run a task on each set of blocks. Its result has length 1 along `collapsed`."""
        chunks = {label: self.chunks[label] for label in labels}
        chunks |= {label: (1,) * len(self.chunks[label]) for label in collapsed}
        return da.blockwise(
            task,
            labels + collapsed,
            *(item for pair in zip(self.operands, self.labels, strict=True) for item in pair),
            token=self.job.operation.name,
            adjust_chunks=chunks,
            align_arrays=False,
            meta=meta,
            job=self.job,
        )


def aligned(request: Request, labels: Sequence[Labels]) -> Grid:
    operands = request.operands
    chunks = [[(1,) if sum(sizes) == 1 else sizes for sizes in chunks_of(x)] for x in operands]
    places: dict[str, list[OperandAxis]] = defaultdict(list)
    for position, own in enumerate(labels):
        for axis, label in enumerate(own):
            if not (label.startswith("batch") and chunks[position][axis] == (1,)):
                places[label].append((position, axis))

    common: dict[str, Shape] = {label: (1,) for own in labels for label in own}
    with blamed_on(request.operation.name):
        for label, shared in places.items():
            common[label] = common_chunks([chunks[i][axis] for i, axis in shared], operands)
            for position, axis in shared:
                chunks[position][axis] = common[label]

    paired = tuple(tuple(shared) for label, shared in places.items() if is_unknown(common[label]))
    job = Job(request.operation.key, request.options, paired)
    return Grid(job, list(map(rechunked, operands, chunks)), labels, common)


def common_chunks(splits: Sequence[Shape], operands: Sequence[Array]) -> Shape:
    """Return the chunks of an axis that is cut wherever any operand is."""
    first = splits[0]
    if any(map(is_unknown, splits)):
        if not all(is_unknown(sizes) and len(sizes) == len(first) for sizes in splits):
            raise ValueError(
                f"cannot line up the blocks of shapes {listed([x.shape for x in operands])}, "
                f"since some sizes are unknown. {ADVICE_FOR_UNKNOWN}"
            )
        return first
    if all(sizes == first for sizes in splits):
        return first
    cuts = sorted({0, *(cut for sizes in splits for cut in accumulate(sizes))})
    return tuple(end - start for start, end in pairwise(cuts)) or (0,)
