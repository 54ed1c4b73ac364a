"""Least squares of minimum norm, from the singular value decomposition."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import adjoint, scaled
from ..backend import Backend
from ..dtypes import real_of
from ..matmul import EXACT_MATMUL, exact_product
from ..operation import Composite, Output, Part, Primitive, only_as_kernel
from ..portable import nan_where_failed
from ..shapes import Cores
from ..spectral import REDUCED_SVD
from ..types import Array, Options, Outcome, Shape
from .rank import (
    PINV_WITH_FACTORS,
    codes_for_batch,
    in_range,
    kept_reciprocals,
    rank_of,
    significant,
    tolerance_array,
)

_SCRATCH_BYTES = 2**27


def _solution(backend: Backend, u: Array, vh: Array, s: Array, kept: Array, b: Array) -> Array:
    """Apply one factor after another. A product with the pseudo-inverse is not backward stable."""
    xp = backend.xp
    weighted = exact_product(backend, adjoint(xp, u), b) * kept_reciprocals(xp, s, kept)[..., None]
    return exact_product(backend, adjoint(xp, vh), weighted)


def _squared_norms(backend: Backend, residual: Array, codes: Array | None) -> Array:
    xp = backend.xp
    if codes is not None:  # Squaring a NaN would spoil a gradient of zero.
        residual = xp.where(codes[..., None, None] != 0, 0, residual)
    return nan_where_failed(backend, xp.sum(xp.real(residual * xp.conj(residual)), axis=-2), codes)


def _lstsq(backend: Backend, a: Array, b: Array, rtol: Array | float | None) -> Outcome:
    xp, columns = backend.xp, b[:, None] if b.ndim == 1 else b
    cut = tolerance_array(backend, a, rtol)
    a, scale = in_range(backend, a)
    (u, values, vh), codes = backend.run(REDUCED_SVD, a)
    u, vh, s = map(backend.detach, (u, vh, values))
    kept = significant(s, cut)
    x = _solution(backend, u, vh, s, kept, backend.detach(columns))
    if backend.records:
        # Keep that value, with the derivatives of pinv(a) @ b, which hold where values repeat.
        options = (rtol is not None,)
        (inverse,), _ = backend.run(PINV_WITH_FACTORS, a, u, vh, s, cut, options=options)
        same = exact_product(backend, inverse, columns)
        x = x + (same - backend.detach(same))

    batch, rank = x.shape[:-2], rank_of(backend, kept, codes)
    codes = codes_for_batch(backend, codes, batch)
    residuals = _squared_norms(backend, columns - exact_product(backend, a, x), codes)
    if scale is not None:
        x, values = scaled(xp, x, scale), values / scale[..., 0]
    if values.shape[:-1] != batch:
        rank = xp.broadcast_to(rank, batch)
        values = xp.broadcast_to(values, (*batch, values.shape[-1]))
    return (x[..., 0] if b.ndim == 1 else x, residuals, rank, values), codes


def _in_pieces(backend: Backend, a: Array, b: Array, rtol: Array | float | None) -> Outcome:
    """Halve the batch until the factors and residuals fit the bound on scratch memory."""
    if backend.records:
        return _lstsq(backend, a, b, rtol)
    xp, sides = backend.xp, b.shape[-1] if b.ndim > 1 else 1
    most_bytes = max(_SCRATCH_BYTES, a.nbytes + b.nbytes)

    def solve(*operands: Any) -> Outcome:
        own = [tuple(getattr(x, "shape", ())) for x in operands]
        batches = own[0][:-2], own[1][:-2], own[2]
        batch = np.broadcast_shapes(*batches)
        entries = 6 * math.prod(own[0]) + 3 * math.prod(batch) * max(a.shape[-2:]) * sides
        if entries * a.itemsize <= most_bytes or math.prod(batch) < 2:
            return _lstsq(backend, *operands)
        axis = max(range(len(batch)), key=batch.__getitem__)
        halves = []
        for half in (slice(batch[axis] // 2), slice(batch[axis] // 2, None)):
            places = [axis - len(batch) + len(shape) for shape in batches]
            cut = [
                x[(*[slice(None)] * place, half)] if place >= 0 and shape[place] > 1 else x
                for x, shape, place in zip(operands, batches, places, strict=True)
            ]
            outputs, codes = solve(*cut)
            none_failed = xp.zeros_like(outputs[2], dtype=xp.int32)
            halves.append([*outputs, none_failed if codes is None else codes])
        *outputs, codes = (xp.concat(pair, axis=axis) for pair in zip(*halves, strict=True))
        return outputs, codes

    return solve(a, b, rtol)


def _parts(shapes: Sequence[Shape], options: Options) -> list[Part]:
    (*batch, m, n), b = shapes[:2]
    return [Part(REDUCED_SVD, shapes[:1]), Part(EXACT_MATMUL, [(*batch, min(m, n), m), b])]


_OUTPUTS = Output("nk"), Output("k", real_of), Output("", lambda _: "int64"), Output("r", real_of)
_FUSED = Primitive("lstsq", Cores(("mn", "mk")), only_as_kernel, routine="lstsq", outputs=_OUTPUTS)
LSTSQ = Composite(
    "lstsq",
    Cores(("mn", "mk", ""), optional="k"),
    _in_pieces,
    skips_repeats=True,
    parts=_parts,
    fused=_FUSED,
)
