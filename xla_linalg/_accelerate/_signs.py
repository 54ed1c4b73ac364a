"""Gives a matrix's eigenvectors and singular vectors the same signs, whichever route ran.

Each vector is scaled so that its product with a fixed positive vector is real and positive. A rule
about its largest entry would leave the choice to rounding wherever a matrix has a symmetry. The
smaller of U and V sets each pair's phase, and the other's extra vectors set their own. LAPACK's eig
makes the largest entry real, which leaves only a sign.
"""

from collections.abc import Callable, Sequence
from operator import imul, mul
from typing import Any

import numpy as np

from xla_linalg_backends import registry
from xla_linalg_backends.core import errstate
from xla_linalg_backends.core.arrays import is_complex
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.types import Array, Outcome, Runner
from xla_linalg_backends.cpu import signs

HAVE_FREE_SIGNS = ("eig", "eigh", "svd")
SVD_WITH_V = "svd with V"  # for a function that returns V in place of its adjoint

_kept: dict[tuple[Any, ...], tuple[Array, Array]] = {}


def with_fixed_signs(name: str, result: Any) -> Any:
    """Take our result or the library's. One that has no vectors comes back as it is."""
    backend = registry.find(type(result[-1])) if isinstance(result, tuple) else None
    if backend is None:
        return result
    arrays = vectors_of(result)
    if run := in_place(backend, name, arrays):
        run(arrays, False)
        return result
    if not backend.is_plain(arrays[0]) or 0 in arrays[0].shape + arrays[-1].shape:
        return result
    first, *others = _by_operations(backend, name, arrays, mul)(arrays, False)[0]
    parts = (first, result[1], *others) if others else (result[0], first)
    return getattr(result, "_make", type(result))(parts)


def vectors_of(result: tuple[Any, ...]) -> Sequence[Array]:
    return result[::2] if len(result) == 3 else result[1:]


def in_place(backend: Backend, name: str, arrays: Sequence[Array]) -> Runner | None:
    """Return what turns such vectors where they are, which keeps their strides and any `out`."""
    if backend.is_watched(arrays):
        return None

    def prepare() -> Runner | None:
        if any(0 in x.shape for x in arrays):
            return None
        return _compiled(backend, name, arrays) or _by_operations(backend, name, arrays, imul)

    return backend.planner.remembered(name, arrays, prepare)


def _compiled(backend: Backend, name: str, arrays: Sequence[Array]) -> Runner | None:
    """On the CPU, array operations would take several times as long as a small decomposition."""
    if not backend.can_read(arrays[0]):
        return None
    layouts = [*map(backend.describe, arrays)]
    sets, lengths = [signs.Vectors(layouts[0])], sides_of(name, arrays)
    if len(arrays) == 2:
        has_v = name == SVD_WITH_V
        sets.append(signs.Vectors(layouts[1], are_rows=not has_v, conjugated=has_v))
    first, second = (-1, 0) if lengths[0] >= lengths[-1] else (0, -1)
    weights = _weights(np, np.arange(max(lengths))).tolist()
    fix = signs.plan([sets[first], sets[second]][: len(sets)], weights, by_real_part=name == "eig")
    pointer = backend.pointer

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        assert fix
        fix(pointer(arrays[first]), pointer(arrays[second]))
        return arrays, None

    return run if fix else None


def _by_operations(
    backend: Backend, name: str, arrays: Sequence[Array], times: Callable[[Array, Array], Array]
) -> Runner:
    """On a GPU each operation is a launch, so real vectors take no more than five."""
    xp, device = backend.xp, backend.describe(arrays[0]).device
    has_v, is_watched = name == SVD_WITH_V, backend.is_watched(arrays)
    is_real = name == "eig" or not is_complex(xp, arrays[0])
    rows, columns = sides_of(name, arrays)

    def phases(vectors: Array) -> Array:
        """Return a row with each column's factor, of modulus 1."""
        vectors = backend.detach(vectors) if is_watched else vectors
        vectors = vectors.real if name == "eig" else vectors
        weights, one = _constants(backend, device, vectors)
        along = (vectors * weights).sum(-2, keepdims=True)
        if is_real:
            return xp.copysign(one, along)
        along = along + (along == 0)
        return along.conj() / abs(along)

    def conjugated(x: Array) -> Array:
        return x if is_real else x.conj()

    def turned(u: Array, last: Array) -> list[Array]:
        conjugate_v = conjugated(last) if has_v else last.swapaxes(-1, -2)
        smaller, larger = (conjugate_v, u) if rows >= columns else (u, conjugate_v)
        of_smaller, count = phases(smaller), smaller.shape[-1]
        of_larger = conjugated(of_smaller)
        if larger.shape[-1] > count:
            of_larger = xp.concat([of_larger, phases(larger[..., count:])], axis=-1)
        of_u, of_v = (of_larger, of_smaller) if rows >= columns else (of_smaller, of_larger)
        return [times(u, of_u), times(last, conjugated(of_v) if has_v else of_v.swapaxes(-1, -2))]

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        with backend.scope(device):
            first, *others = arrays
            return turned(first, *others) if others else [times(first, phases(first))], None

    return backend.safe_in_graphs(run, device)


def sides_of(name: str, arrays: Sequence[Array]) -> tuple[int, int]:
    """Return the rows and the columns of the matrix that was decomposed."""
    return arrays[0].shape[-2], arrays[-1].shape[-2 if name == SVD_WITH_V else -1]


def _constants(backend: Backend, device: str, like: Array) -> tuple[Array, Array]:
    """Return a column of weights, and 1. They are kept for good, since a graph may read them."""
    key = backend, device, like.dtype, like.shape[-2]
    if key in _kept:
        return _kept[key]
    xp, options = backend.xp, {"dtype": like.real.dtype, "device": like.device}
    constants = _weights(xp, xp.arange(key[-1], **options))[:, None], xp.ones((), **options)
    # During a capture nothing is computed yet. Otherwise we wait, as other streams may read them.
    if not (backend.is_capturing(device) or errstate.was_chosen()):
        backend.synchronize(device)
        _kept[key] = constants
    return constants


def _weights(xp: Any, steps: Array) -> Array:
    return 2 + xp.cos(steps * steps)  # No combination of these with integer factors is zero.
