"""Gives a matrix's eigenvectors and singular vectors the same signs, whichever route ran.

Each vector is scaled so that its product with a fixed positive vector is real and positive. A rule
about its largest entry would leave the choice to rounding wherever a matrix has a symmetry. The
smaller of U and V sets each pair's phase, and the other's extra vectors set their own. LAPACK's eig
makes the largest entry real, which leaves only a sign.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xla_linalg_backends import registry
from xla_linalg_backends.core.arrays import is_complex
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.types import Array, Outcome, Runner
from xla_linalg_backends.cpu import signs

HAVE_FREE_SIGNS = ("eig", "eigh", "svd")
SVD_WITH_V = "svd with V"  # for a function that returns V in place of its adjoint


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
    device = backend.describe(arrays[0]).device

    def turn(arrays: Any, with_codes: bool) -> tuple[Any, None]:
        with backend.scope(device):
            return _turned(backend, name, result), None

    parts = backend.safe_in_graphs(turn, device)((), False)[0]
    return getattr(result, "_make", type(result))(parts)


def vectors_of(result: tuple[Any, ...]) -> Sequence[Array]:
    return result[::2] if len(result) == 3 else result[1:]


def in_place(backend: Backend, name: str, arrays: Sequence[Array]) -> Runner | None:
    """Return the compiled routine for such vectors, if it may write to them."""
    if not backend.can_read(arrays[0]) or backend.is_watched(arrays):
        return None
    return backend.planner.remembered(name, arrays, lambda: _prepare(backend, name, arrays))


def _prepare(backend: Backend, name: str, arrays: Sequence[Array]) -> Runner | None:
    """Array operations would take several times as long as a small decomposition does."""
    layouts = [*map(backend.describe, arrays)]
    if any(0 in layout.shape for layout in layouts):
        return None
    sets = [signs.Vectors(layouts[0])]
    lengths = [layouts[0].shape[-2]]
    if len(arrays) == 2:
        has_v = name == SVD_WITH_V
        sets.append(signs.Vectors(layouts[1], are_rows=not has_v, conjugated=has_v))
        lengths.append(layouts[1].shape[-2 if has_v else -1])
    first, second = (-1, 0) if lengths[0] >= lengths[-1] else (0, -1)
    weights = _weights(np, np.arange(max(lengths))).tolist()
    fix = signs.plan([sets[first], sets[second]][: len(sets)], weights, by_real_part=name == "eig")
    pointer = backend.pointer

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        assert fix
        fix(pointer(arrays[first]), pointer(arrays[second]))
        return arrays, None

    return run if fix else None


def _turned(backend: Backend, name: str, result: Any) -> list[Array]:
    def scaled(vectors: Array, factors: Array) -> Array:
        if backend.is_watched([vectors]):
            return vectors * factors
        vectors *= factors  # This keeps the library's strides, and any `out`.
        return vectors

    if len(result) == 2:
        values, v = result
        return [values, scaled(v, _phases(backend, v.real if name == "eig" else v))]
    u, s, last = result
    conjugate_v = last.conj() if name == SVD_WITH_V else last.swapaxes(-1, -2)
    is_tall = u.shape[-2] >= conjugate_v.shape[-2]
    smaller, larger = (conjugate_v, u) if is_tall else (u, conjugate_v)
    of_smaller, count = _phases(backend, smaller), smaller.shape[-1]
    of_larger = of_smaller.conj()
    if larger.shape[-1] > count:
        of_larger = backend.xp.concat([of_larger, _phases(backend, larger[..., count:])], axis=-1)
    of_u, of_v = (of_larger, of_smaller) if is_tall else (of_smaller, of_larger)
    of_last = of_v.conj() if name == SVD_WITH_V else of_v.swapaxes(-1, -2)
    return [scaled(u, of_u), s, scaled(last, of_last)]


def _phases(backend: Backend, columns: Array) -> Array:
    """Return a row with each column's factor, of modulus 1."""
    xp, columns = backend.xp, backend.detach(columns)
    steps = xp.arange(columns.shape[-2], dtype=columns.real.dtype, device=columns.device)
    along = xp.sum(columns * _weights(xp, steps)[:, None], axis=-2, keepdims=True)
    along = xp.where(along == 0, 1, along)
    return along.conj() / abs(along) if is_complex(xp, along) else xp.sign(along)


def _weights(xp: Any, steps: Array) -> Array:
    return 2 + xp.cos(steps * steps)  # No combination of these with integer factors is zero.
