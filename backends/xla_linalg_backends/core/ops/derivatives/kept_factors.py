"""Operations on a matrix that comes with its LU factors, so that derivatives can use them again.

The factors only serve the computation. All derivatives are with respect to the matrix.
"""

from collections.abc import Sequence

from ...backend import Backend
from ...operation import Composite
from ...shapes import Cores
from ...types import Array, Outcome
from ..lu import LU_DET, LU_FACTOR, LU_SLOGDET
from ..triangular import LU_SOLVE, SINGULAR
from .algebra import Algebra
from .rule import Recorder

# Up to this size one kernel factors and solves any batch, sooner than it could store the factors.
LARGEST_FUSED = 32


def factors_of(on: Algebra, a: Array) -> Sequence[Array]:
    return on.run(LU_FACTOR, on.detach(a))


def factors_to_keep(recorder: Recorder, a: Array, *others: Array) -> Sequence[Array]:
    """Return the factors of `a`, or nothing if they are not worth keeping."""
    worthwhile = (
        recorder.expects_a_derivative((a, *others))
        and a.shape[-1] > LARGEST_FUSED
        and 0 not in recorder.strides(a)  # The factors would be stored for each repeat.
    )
    return factors_of(Algebra(recorder.plain), a) if worthwhile else ()


def _solve(
    backend: Backend, a: Array, b: Array, lu: Array, pivots: Array, adjoint: bool
) -> Outcome:
    return backend.run(LU_SOLVE, lu, b, pivots, options=(adjoint,))


SOLVE_WITH_FACTORS = Composite(
    "solve",
    Cores(("nn", "nk", "nn", "n")),
    _solve,
    bad_pivot=SINGULAR,
    promoted_operands=3,
    unpromoted="pivots",
)

DET_WITH_FACTORS, SLOGDET_WITH_FACTORS = (
    Composite(
        name,
        Cores(("nn", "nn", "n")),
        lambda backend, a, lu, pivots, read=read: backend.run(read, lu, pivots),
        unpromoted="pivots",
    )
    for name, read in (("det", LU_DET), ("slogdet", LU_SLOGDET))
)
