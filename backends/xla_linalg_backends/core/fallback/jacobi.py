"""Jacobi's method on whole arrays. spectral/jacobi.hpp has the same steps and reasons."""

from typing import Any

from ..arrays import identity_like, is_complex
from ..backend import Backend
from ..types import Array
from .grading import permuted, restored_rows, row_scales, taken_rows

_PATIENT_SWEEPS, _MOST_SWEEPS = 20, 50


def jacobi(backend: Backend, x: Array) -> list[Array]:
    """Return the eigenvalues and vectors of a stack of whole Hermitian matrices, not near overflow.

    It waits for the device after each sweep.
    """
    xp, n = backend.xp, x.shape[-1]
    sizes = xp.abs(x)
    order = xp.argsort(-row_scales(xp, sizes), axis=-1, stable=True)
    noise = xp.max(sizes, axis=(-2, -1))[:, None] * float(xp.finfo(x.dtype).eps)
    # The vectors lie below the matrix, so that one operation turns the columns of both.
    work = xp.concat([permuted(xp, x, order), xp.zeros_like(x) + identity_like(xp, x)], axis=-2)
    first, later = ([_pairs(xp, x, step, wraps) for step in range(n)] for wraps in (False, True))
    for sweep in range(_MOST_SWEEPS):
        floor = noise * (sweep >= _PATIENT_SWEEPS)
        turned = [_rotate(xp, work, p, q, floor) for p, q in (later if sweep else first) if len(p)]
        if sweep and not xp.any(xp.stack(turned)):
            break
    else:
        raise backend.routines.convergence_error("Jacobi's method did not converge")
    values = xp.real(xp.linalg.diagonal(work[:, :n]))
    rising = xp.argsort(values, axis=-1, stable=True)
    vectors = taken_rows(xp, restored_rows(xp, work[:, n:], order).mT, rising).mT
    return [xp.take_along_axis(values, rising, axis=-1) + 0, vectors + 0]


def _pairs(xp: Any, x: Array, step: int, wraps: bool) -> tuple[Array, Array]:
    """Return the rows p < q for which p + q is `step`, or if it wraps also `step` + n."""
    n = x.shape[-1]
    firsts = [p for p in range(n if wraps else step) if p < (step - p) % n]
    p = xp.asarray(firsts, dtype=xp.int64, device=x.device)
    return p, (step + n - p) % n


def _rotate(xp: Any, work: Array, p: Array, q: Array, floor: Array) -> Array:
    """Zero the entries (q, p) in place, and say whether any of them needed a rotation."""
    top, bottom, corner = xp.real(work[:, p, p]), xp.real(work[:, q, q]), work[:, q, p]
    size, gap = xp.abs(corner), (bottom - top) * 0.5
    negligible = xp.sqrt(xp.abs(top)) * xp.sqrt(xp.abs(bottom)) * float(xp.finfo(work.dtype).eps)
    coupled = size > xp.maximum(negligible, floor)
    radius = xp.hypot(gap, size)
    divisor = xp.where(coupled, gap + xp.where(gap < 0, -radius, radius), 1)
    tangent = _divided(xp, xp.where(coupled, corner, 0), divisor)
    cosine = 1 / xp.sqrt(1 + xp.abs(tangent) ** 2)
    sine = (tangent * cosine)[:, None]
    versine = xp.abs(sine) ** 2 / (1 + cosine[:, None])
    for x, own in ((work, sine), (work[:, : work.shape[-1]].mT, xp.conj(sine))):
        left, right = x[:, :, p], x[:, :, q]
        x[:, :, p] = left - (own * right + versine * left)
        x[:, :, q] = right + (xp.conj(own) * left - versine * right)
    shift = xp.real(xp.conj(tangent) * corner)
    work[:, p, p] = xp.astype(top - shift, work.dtype)
    work[:, q, q] = xp.astype(bottom + shift, work.dtype)
    work[:, p, q] = work[:, q, p] = xp.zeros_like(corner)
    return xp.any(coupled)


def _divided(xp: Any, x: Array, real: Array) -> Array:
    """A complex quotient would square the divisor, or take its reciprocal."""
    return xp.real(x) / real + 1j * (xp.imag(x) / real) if is_complex(xp, x) else x / real
