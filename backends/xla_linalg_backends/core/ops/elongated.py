"""The SVD of a tall or wide matrix, from that of the triangle of its QR factorisation."""

from functools import partial

from ..backend import Backend
from ..operation import Decomposition, Primitive
from ..plan.runners import nan_where_failed
from ..types import Array, Outcome
from .matmul import exact_product
from .qr import GEQRF, QR
from .spectral import FULL_SVD, REDUCED_SVD, SVDVALS


def counting_columns(backend: Backend, codes: Array, x: Array) -> Array:
    """Turn failure codes that count the lesser side of x into ones that count its columns."""
    return backend.convert(codes + (codes != 0) * (x.shape[-1] - min(x.shape[-2:])), "int32")


def _values(backend: Backend, x: Array) -> Outcome:
    tall = x.mT if x.shape[-2] < x.shape[-1] else x
    (packed, _), _ = backend.run(GEQRF, tall)
    values, codes = backend.run(SVDVALS, backend.xp.triu(packed[..., : tall.shape[-1], :]))
    return values, counting_columns(backend, codes, x)


def _factors(mode: str, backend: Backend, x: Array) -> Outcome:
    wide, n = x.shape[-2] < x.shape[-1], min(x.shape[-2:])
    (q, r), _ = backend.run(QR[mode], x.mT if wide else x)
    (u, values, vh), codes = backend.run(REDUCED_SVD, r[..., :n, :])
    u = exact_product(backend, q[..., :n], u)
    if mode == "complete":
        u = backend.xp.concat([u, nan_where_failed(backend, q[..., n:], codes)], axis=-1)
    outputs = (vh.mT, values, u.mT) if wide else (u, values, vh)
    return outputs, counting_columns(backend, codes, x)


AFTER_QR: dict[Primitive, Decomposition] = {
    SVDVALS: _values,
    REDUCED_SVD: partial(_factors, "reduced"),
    FULL_SVD: partial(_factors, "complete"),
}
