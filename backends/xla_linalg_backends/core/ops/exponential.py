"""The matrix exponential, where no one kernel computes it."""

from collections.abc import Sequence
from functools import partial

from ..arrays import identity_like
from ..backend import Backend
from ..errors import not_finite
from ..fallback.chunking import in_chunks
from ..operation import Composed, Output, Part, Primitive
from ..shapes import SQUARE, Cores
from ..types import Array, Options, Outcome, Shape
from .matmul import EXACT_MATMUL, exact_product
from .scaling_and_squaring import MOST_PLAIN_SQUARINGS, ScalingAndSquaring, Stage

# On a GPU so many squarings are whole products, of which each matrix keeps those that it needs.
# Any further ones fall to a kernel that gives a matrix only one block.
_SQUARINGS_BY_PRODUCTS = 12
_SLOW_ROW = 1 / 16  # the sum of a row of |exp(A / 2^s) - I|


def _steps(backend: Backend, x: Array) -> ScalingAndSquaring:
    xp, product = backend.xp, partial(exact_product, backend)
    return ScalingAndSquaring(
        xp, product, backend.frobenius, identity_like(xp, x), backend.can_read(x)
    )


def _keep_square(
    backend: Backend, y: Array, square: Array, diagonals: Array, counts: Array
) -> Outcome:
    stage, wanted = Stage(y, diagonals), counts[..., None] > 0
    pairs = zip(_steps(backend, y).squared(stage, square), stage, strict=True)
    return [backend.xp.where(wanted, new, old) for new, old in pairs], None


def _square_repeatedly(backend: Backend, y: Array, diagonals: Array, counts: Array) -> Outcome:
    """This reads the counts, and so waits for a GPU."""
    xp, counts = backend.xp, counts[..., 0]
    careful = counts > MOST_PLAIN_SQUARINGS
    if careful.any():
        # A full matrix without a slow row has nothing on its diagonal to lose.
        moves = abs(y - identity_like(xp, y))
        has_slow_row = xp.any(xp.einsum("...j->...", moves) < _SLOW_ROW, axis=-1)
        careful = careful & (has_slow_row | xp.any(moves == 0, axis=(-2, -1)))
    if not careful.any():
        return (_square_plainly(backend, y, counts),), None
    if careful.all():
        return (_square_carefully(backend, Stage(y, diagonals), counts),), None
    result = _square_plainly(backend, y, xp.where(careful, 0, counts))
    result[careful] = _square_carefully(
        backend, Stage(y[careful], diagonals[careful]), counts[careful]
    )
    return (result,), None


def _square_plainly(backend: Backend, y: Array, counts: Array) -> Array:
    xp = backend.xp
    common, most = max(0, int(xp.min(counts))), int(xp.max(counts))
    for _ in range(common):
        y = exact_product(backend, y, y)
    if not common:
        y = xp.asarray(y, copy=True)
    for step in range(common, most):
        unfinished = counts > step
        chosen = y[unfinished]
        y[unfinished] = exact_product(backend, chosen, chosen)
    return y


def _square_carefully(backend: Backend, stage: Stage, counts: Array) -> Array:
    """It may overwrite the stage."""
    xp, steps = backend.xp, _steps(backend, stage.matrix)
    common, most = int(xp.min(counts)), int(xp.max(counts))
    for _ in range(common):
        stage = steps.squared(stage, steps.product(stage.matrix, stage.matrix))
    y, diagonals = stage
    for step in range(common, most):
        unfinished = counts > step
        chosen = Stage(y[unfinished], diagonals[unfinished])
        square = steps.product(chosen.matrix, chosen.matrix)
        y[unfinished], diagonals[unfinished] = steps.squared(chosen, square)
    return y


# Both take a `Stage`, and last one count for each matrix: the squarings that it still needs.
KEEP_SQUARE = Primitive(
    "keep_square",
    Cores(("nn", "nn", "dn", "t")),
    _keep_square,
    can_fail=False,
    promoted_operands=3,
    unpromoted="pivots",
    routine="keep_square",
    outputs=(Output("nn"), Output("dn")),
)
SQUARINGS = Primitive(
    "squarings",
    Cores(("nn", "dn", "t")),
    _square_repeatedly,
    can_fail=False,
    unpromoted="pivots",
    routine="squarings",
    outputs=(Output("nn"),),
)


def _of_chunk(backend: Backend, x: Array) -> Outcome:
    xp = backend.xp
    (y, diagonals), squarings = _steps(backend, x).start(x)
    failed = xp.isnan(squarings)
    counts = xp.astype(xp.where(failed, 0, squarings), xp.int32)[..., None]
    if not backend.can_read(x):
        left = counts - xp.arange(_SQUARINGS_BY_PRODUCTS + 1, dtype=xp.int32, device=x.device)
        for step in range(_SQUARINGS_BY_PRODUCTS):
            counts = left[..., step : step + 1]
            square = exact_product(backend, y, y)
            (y, diagonals), _ = backend.run(KEEP_SQUARE, y, square, diagonals, counts)
        counts = left[..., -1:]
    outputs, _ = backend.run(SQUARINGS, y, diagonals, counts)
    return outputs, xp.astype(failed, xp.int32) * not_finite(x.shape[-1])


def _matrix_exp(backend: Backend, x: Array) -> Outcome:
    return in_chunks(backend, "matrix_exp", partial(_of_chunk, backend), x)


def _parts(shapes: Sequence[Shape], options: Options) -> list[Part]:
    (shape,) = shapes
    diagonals, counts = (*shape[:-2], 2, shape[-1]), (*shape[:-2], 1)
    return [Part(EXACT_MATMUL, [shape, shape]), Part(SQUARINGS, [shape, diagonals, counts])]


MATRIX_EXP = Primitive(
    "matrix_exp",
    SQUARE,
    _matrix_exp,
    routine="matrix_exp",
    outputs=(Output("nn"),),
    composed=Composed(_matrix_exp, _parts),
)
