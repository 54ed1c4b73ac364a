"""The primitives that end after a fixed number of steps: LU, Cholesky and the matrix product."""

import math
from dataclasses import replace
from functools import partial

from .arrays import without_repeats
from .backend import Backend
from .dtypes import Domain, real_of
from .operation import Output, Primitive
from .screening import in_chunks, screened
from .shapes import SQUARE, Cores
from .types import Array, Outcome

_SINGULAR = "is singular (pivot {} is zero). Add a small multiple of the identity, or use pinv."
_INDEFINITE = (
    "is not positive definite (pivot {}). Add a small multiple of the identity, or use eigh."
)
_SLOGDET_OUTPUTS = (Output("", when_empty="ones"), Output("", real_of))


def _from_lu(name: str, *outputs: Output) -> Primitive:
    def portable(backend: Backend, x: Array) -> Outcome:
        routine = partial(screened, backend, getattr(backend.routines, name))
        return in_chunks(backend, name, routine, x)

    return Primitive(name, SQUARE, portable, bad_pivot=_SINGULAR, routine=name, outputs=outputs)


INV = _from_lu("inv", Output("nn"))
INV_SLOGDET = _from_lu("inv_slogdet", Output("nn"), *_SLOGDET_OUTPUTS)
DET = _from_lu("det", Output("", when_empty="ones"))
SLOGDET = _from_lu("slogdet", *_SLOGDET_OUTPUTS)


def _solve(backend: Backend, a: Array, b: Array) -> Outcome:
    """Move the batch axes along which `a` repeats into the columns of `b`, to factor it once."""
    xp = backend.xp
    batch = tuple(xp.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    n, k = b.shape[-2:]
    a = without_repeats(backend, a, core_rank=2)
    a = xp.reshape(a, (1,) * (len(batch) + 2 - a.ndim) + tuple(a.shape))
    shared = tuple(axis for axis, extent in enumerate(batch) if a.shape[axis] != extent)
    columns = tuple(range(-len(shared) - 1, -1))
    if k == 0:  # The matrices may still fail, but not every library factors them for no columns.
        b = xp.concat([b, xp.zeros((*b.shape[:-1], 1), dtype=b.dtype, device=b.device)], axis=-1)
    b = xp.moveaxis(xp.broadcast_to(b, (*batch, *b.shape[-2:])), shared, columns)
    folded = xp.reshape(b, (*a.shape[:-2], n, math.prod(b.shape[-len(shared) - 1 :])))
    (x,), codes = screened(backend, lambda clean: backend.routines.solve(clean, folded), a)
    x = xp.moveaxis(xp.reshape(x, b.shape), columns, shared)[..., :k]
    return (x,), None if codes is None else xp.broadcast_to(codes, batch)


SOLVE = Primitive(
    "solve",
    Cores(("nn", "nk"), optional="k"),
    _solve,
    bad_pivot=_SINGULAR,
    routine="solve",
    outputs=(Output("nk"),),
)


def _cholesky(backend: Backend, x: Array, upper: bool) -> Outcome:
    routine = partial(screened, backend, backend.routines.cholesky, read="lower")
    # If U^H U = A, then U^T is the lower factor of A^T.
    (factor,), codes = in_chunks(backend, "cholesky", routine, x.mT if upper else x)
    return (factor.mT if upper else factor,), codes


CHOLESKY = Primitive(
    "cholesky",
    SQUARE,
    _cholesky,
    bad_pivot=_INDEFINITE,
    routine="cholesky",
    outputs=(Output("nn"),),
)


def _matmul(backend: Backend, a: Array, b: Array) -> Outcome:
    if 0 not in backend.strides(a) + backend.strides(b):
        return (backend.routines.matmul(a, b),), None
    xp = backend.xp
    product = backend.routines.matmul(*(without_repeats(backend, x, core_rank=2) for x in (a, b)))
    batch = xp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if tuple(product.shape[:-2]) != tuple(batch):
        product = xp.broadcast_to(product, (*batch, *product.shape[-2:]))
    return (product,), None


MATMUL = Primitive(
    "matmul",
    Cores(("mk", "kn"), optional="mn"),
    _matmul,
    Domain.PRODUCT,
    can_fail=False,
    routine="matmul",
    outputs=(Output("mn"),),
)

# For composites, which keep their precision whatever the user's switches say.
EXACT_MATMUL = replace(MATMUL, domain=Domain.EXACT)
