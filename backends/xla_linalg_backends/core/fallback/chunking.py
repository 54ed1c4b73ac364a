"""Runs a library's routine over a batch in parts."""

import math
from collections.abc import Sequence

from ..arrays import device_of, identity_like
from ..backend import Backend
from ..errors import not_converged
from ..types import Array, Outcome
from .screening import Routine

_CHUNK_BYTES = 2**25  # Screening and the library together make up to eight copies of a chunk.


def in_chunks(backend: Backend, name: str, routine: Routine, x: Array) -> Outcome:
    """Run a routine over a batch, in parts small enough to bound its scratch memory."""
    if backend.is_lazy:
        return routine(x)
    batch = tuple(x.shape[:-2])
    count = math.prod(batch)
    matrix_bytes = x.shape[-2] * x.shape[-1] * getattr(x, "itemsize", 8)
    limit = max(1, _CHUNK_BYTES // matrix_bytes, count // 4)
    limit = min(limit, backend.routines.batch_limit(name, x) or limit)
    if count <= limit:
        return routine(x)
    return _split(backend, routine, x, limit)


def isolated(backend: Backend, routine: Routine, x: Array) -> Outcome:
    """Run a routine that raises if any matrix does not converge, and fail those matrices alone."""
    xp = backend.xp
    try:
        return routine(x)
    except backend.routines.convergence_error:
        batch = x.shape[:-2]
    count = math.prod(batch)
    if count > 1:
        return _split(backend, lambda half: isolated(backend, routine, half), x, (count + 1) // 2)
    placeholders, _ = routine(xp.zeros_like(x) + identity_like(xp, x))
    return placeholders, xp.full(
        batch, not_converged(x.shape[-1]), dtype=xp.int32, device=device_of(x)
    )


def _split(backend: Backend, routine: Routine, x: Array, step: int) -> Outcome:
    xp = backend.xp
    batch = x.shape[:-2]
    flat = xp.reshape(x, (-1, *x.shape[-2:]))
    count = flat.shape[0]
    outcomes = [routine(flat[i : min(i + step, count), ...]) for i in range(0, count, step)]

    def joined(parts: Sequence[Array]) -> Array:
        return xp.reshape(xp.concat(parts), (*batch, *parts[0].shape[1:]))

    outputs = [joined(parts) for parts in zip(*(outputs for outputs, _ in outcomes), strict=True)]
    if all(codes is None for _, codes in outcomes):
        return outputs, None
    all_codes = [
        xp.zeros(ys[0].shape[0], dtype=xp.int32, device=device_of(x)) if codes is None else codes
        for ys, codes in outcomes
    ]
    return outputs, joined(all_codes)
