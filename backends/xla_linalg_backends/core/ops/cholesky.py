"""The Cholesky factorisation, and the inverse from its factor."""

from dataclasses import replace

from ..arrays import adjoint, identity_like
from ..backend import Backend
from ..fallback import direct
from ..operation import Composite, Output, Primitive
from ..shapes import SQUARE
from ..types import Array, Options, Outcome
from .matmul import exact_product
from .triangular import SINGULAR, SOLVE_TRIANGULAR

_INDEFINITE = (
    "is not positive definite (pivot {}). Add a small multiple of the identity, or use eigh."
)


CHOLESKY = Primitive(
    "cholesky",
    SQUARE,
    direct.cholesky,
    bad_pivot=_INDEFINITE,
    routine="cholesky",
    outputs=(Output("nn"),),
)
CHOLESKY_EX = replace(CHOLESKY, name="cholesky_ex")


def _inverse(backend: Backend, factor: Array, upper: bool) -> Outcome:
    """Return V V^H for U V = I. Solving with L instead would not bound the residual."""
    identity = identity_like(backend.xp, factor)
    (v,), codes = backend.run(SOLVE_TRIANGULAR, factor, identity, options=_with_u(upper))
    return (exact_product(backend, v, adjoint(backend.xp, v)),), codes


def _with_u(upper: object) -> Options:
    return upper, False, not upper


CHOLESKY_INVERSE = Composite("cholesky_inverse", SQUARE, _inverse, bad_pivot=SINGULAR)
