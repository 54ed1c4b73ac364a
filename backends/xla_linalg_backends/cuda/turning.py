"""The kernel that gives vectors the signs of `accelerate`, in one launch."""

from collections.abc import Sequence

from ..core.backend import Backend
from ..core.operation import Output, Primitive, only_as_kernel
from ..core.shapes import Cores
from ..core.types import Array

# A thread has a whole vector. Beyond this length, a few more launches are not noticed.
LONGEST = 128

# By the number of matrices of vectors. The weights are a column, which is as long as any vector.
_TURN = {
    len(cores): Primitive(
        "turn_vectors",
        Cores((*cores, "we")),
        only_as_kernel,
        outputs=(Output("mn"),),
        promoted_operands=len(cores),
        in_place=True,
        can_fail=False,
    )
    for cores in (("mn",), ("mn", "tk"))
}


def turn(backend: Backend, vectors: Sequence[Array], weights: Array) -> None:
    """Take the eigenvectors, or U and V^H, with any strides."""
    backend.overwrite(_TURN[len(vectors)], (*vectors, weights), vectors[:1])
