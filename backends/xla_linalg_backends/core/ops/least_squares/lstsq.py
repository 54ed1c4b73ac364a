"""Least squares of minimum norm, from the singular value decomposition."""

import math
from typing import Any

import numpy as np

from ...arrays import adjoint, at_least, scaled
from ...backend import Backend
from ...dtypes import ITEM_BYTES, real_of
from ...fallback.pivots import least_safe
from ...operation import Composite, Output
from ...plan.runners import nan_where_failed
from ...shapes import Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from ..declaring import kernel_for
from ..matmul import exact_product
from ..spectral.svd import SVDVALS
from .any_rank import SOLUTION
from .cutoffs import Tolerance, for_half, is_default, least_squares_default
from .equilibration import MOST_CONDITION, Factors, block_shape, blocked_qr, solution
from .full_rank import AT_FULL_RANK
from .pinv import PINV_WITH_FACTORS, equilibrated_factors
from .rank import MATRIX_RANK, codes_for_batch, in_range, tolerance_array
from .toolkit import Toolkit

_SCRATCH_BYTES = 2**27


def _solved(backend: Backend, a: Array, b: Array, rtol: Tolerance) -> Outcome:
    """Return the solution, the rank and the singular values."""
    on = Toolkit(backend)
    if block_shape(tuple(a.shape)) and not backend.records:  # One kernel may then do the rest.
        q, r = blocked_qr(on, a)
        rows = adjoint(on.xp, q)
        along = on.product(rows, b)
        along = along + on.product(rows, b - on.product(q, along))  # what the long sums lost
        (x, _, rank, values), codes = _again(backend, r, along, rtol)
        return (x, rank, values), codes
    cut, default = tolerance_array(backend, a, rtol, least_squares_default), is_default(rtol)
    if not backend.records:
        (*outputs, values), codes = equilibrated_factors(backend, a, cut, default)
        factors = Factors(*outputs)
        return (solution(on, a, factors, values, b), factors.rank, values), codes
    options = not default, True
    (inverse, values, *outputs), codes = backend.run(PINV_WITH_FACTORS, a, cut, options=options)
    factors = Factors(*outputs)
    x = solution(on, backend.detach(a), factors, backend.detach(values), backend.detach(b))
    (x,) = on.run(SOLUTION, a, b, x, inverse, *factors, cut, options=(not default,))
    return (x, factors.rank, values), codes


def _again(backend: Backend, a: Array, b: Array, rtol: Tolerance) -> Outcome:
    if is_default(rtol) or isinstance(rtol, float):
        return backend.run(LSTSQ, a, b, options=(rtol,))
    return backend.run(LSTSQ, a, b, rtol)


def _squared_norms(backend: Backend, residual: Array, codes: Array | None) -> Array:
    xp = backend.xp
    if codes is not None:  # Squaring a NaN would spoil a gradient of zero.
        residual = xp.where(codes[..., None, None] != 0, 0, residual)
    return nan_where_failed(backend, xp.sum(xp.real(residual * xp.conj(residual)), axis=-2), codes)


def _lstsq(backend: Backend, a: Array, b: Array, rtol: Tolerance) -> Outcome:
    xp = backend.xp
    a, scale = in_range(backend, a)
    (x, rank, values), codes = _solved(backend, a, b, rtol)
    batch = x.shape[:-2]
    codes = codes_for_batch(backend, codes, batch)
    residuals = _squared_norms(backend, b - exact_product(backend, a, x), codes)
    if scale is not None:
        x, values = scaled(xp, x, scale), values / scale[..., 0]
    if values.shape[:-1] != batch:
        rank = xp.broadcast_to(rank, batch)
        values = xp.broadcast_to(values, (*batch, values.shape[-1]))
    return (x, residuals, rank, values), codes


def _is_well_conditioned(backend: Backend, a: Array, b: Array, rtol: Tolerance) -> bool:
    """Say True only if it is known that QR can differentiate the call. A failed matrix passes."""
    on, suits = Algebra(backend), b.shape[:-2] == a.shape[:-2]
    suits = suits and 0 not in (*a.shape, *b.shape)
    if not (suits and rtol is None and on.may_choose_steps(a) and on.may_choose_steps(b)):
        return False
    (values,) = on.run(SVDVALS, on.detach(a))
    # The derivative divides by their squares, which must stay in range.
    least, (low, high) = least_safe(on.xp.finfo, values.dtype) ** 0.25, backend.bounds(values)
    if least < low <= high < min(low * MOST_CONDITION, 1 / least):
        return True
    largest = values[..., :1]
    is_small = values < at_least(on.xp, largest / MOST_CONDITION, least)
    return not on.may_hold(is_small | (largest > 1 / least))


def _in_pieces(backend: Backend, a: Array, b: Array, rtol: Tolerance) -> Outcome:
    """Halve the batch until the factors and residuals fit the bound on scratch memory."""
    if b.ndim == 1:  # The kernels take matrices.
        (x, *others), codes = _again(backend, a, b[:, None], rtol)
        return (x[..., 0], *others), codes
    is_symbolic = not isinstance(math.prod(a.shape) + math.prod(b.shape), int)
    if backend.records or is_symbolic:
        is_easy = _is_well_conditioned(backend, a, b, rtol)
        return backend.run(_OF_FULL_RANK, a, b) if is_easy else _lstsq(backend, a, b, rtol)
    xp, nrhs = backend.xp, b.shape[-1]
    item_bytes = ITEM_BYTES[backend.dtype_name(a.dtype)]
    most_entries = max(_SCRATCH_BYTES // item_bytes, math.prod(a.shape) + math.prod(b.shape))

    def solve(*operands: Any) -> Outcome:
        own = [tuple(getattr(x, "shape", ())) for x in operands]
        batches = own[0][:-2], own[1][:-2], own[2]
        batch = np.broadcast_shapes(*batches)
        entries = 12 * math.prod(own[0]) + 3 * math.prod(batch) * max(a.shape[-2:]) * nrhs
        if entries <= most_entries or math.prod(batch) < 2:
            return _lstsq(backend, *operands)
        axis = max(range(len(batch)), key=batch.__getitem__)
        halves = []
        for half in (slice(batch[axis] // 2), slice(batch[axis] // 2, None)):
            places = [axis - len(batch) + len(shape) for shape in batches]
            cut = [
                x[(*[slice(None)] * place, half, ...)] if place >= 0 and shape[place] > 1 else x
                for x, shape, place in zip(operands, batches, places, strict=True)
            ]
            outputs, codes = solve(*cut)
            none_failed = xp.zeros_like(outputs[2], dtype=xp.int32)
            halves.append([*outputs, none_failed if codes is None else codes])
        *outputs, codes = (xp.concat(pair, axis=axis) for pair in zip(*halves, strict=True))
        return outputs, codes

    return solve(a, b, rtol)


_OUTPUTS = Output("nk"), Output("k", real_of), *MATRIX_RANK.outputs, *SVDVALS.outputs
LSTSQ = Composite(
    "lstsq",
    Cores(("mn", "mk", ""), optional="k"),
    _in_pieces,
    skips_repeats=True,
    for_half=for_half,
    outputs=_OUTPUTS,
    fused=kernel_for("lstsq", Cores(("mn", "mk")), *_OUTPUTS),
)
_OF_FULL_RANK = Composite(
    "lstsq",
    Cores(("mn", "mk")),
    lambda backend, a, b: _again(backend, a, b, None),
    outputs=_OUTPUTS,
    generated="never",  # The call that it makes has its own routes.
    derivative=AT_FULL_RANK,
)
