"""A v = w B v for a positive definite B = L L^H, as the eigenproblem of L^-1 A L^-H."""

from functools import partial

from ..arrays import adjoint, device_of, without_repeats
from ..backend import Backend
from ..operation import Composite, Primitive
from ..types import Array, Options, Outcome
from .cholesky import CHOLESKY
from .pencil_sorting import PENCIL, SORT_PENCIL, TAKE_ROWS
from .spectral import EIGH, EIGVALSH
from .triangular import SOLVE_TRIANGULAR

_INDEFINITE = (
    "has a b that is not positive definite (pivot {}). Add a small multiple of the identity to b."
)
_WITH_L, _WITH_ADJOINT = (False, False, False), (False, False, True)


def _factor(backend: Backend, b: Array) -> Outcome:
    distinct = without_repeats(backend, b, core_rank=2)
    (lower,), codes = backend.run(CHOLESKY, distinct, options=(False,))
    return (lower if distinct is b else backend.xp.broadcast_to(lower, b.shape),), codes


def _generalized(standard: Primitive, backend: Backend, a: Array, b: Array) -> Outcome:
    xp = backend.xp
    (a, b, *places), _ = backend.run(SORT_PENCIL, a, b)
    (lower,), of_b = _factor(backend, b)

    def divided(x: Array, options: Options = _WITH_L) -> Array:
        return backend.run(SOLVE_TRIANGULAR, lower, x, options=options)[0][0]

    del b  # Like `a`, it may be a copy as large as the batch.
    # A failed factor is NaN, and so then is all that follows.
    a = divided(a)
    a = divided(adjoint(xp, a))
    (values, *vectors), codes = backend.run(standard, a)
    del a

    def all_codes() -> Array | None:
        if of_b is None or codes is None:
            return codes
        return xp.where(of_b != 0, _unsorted(backend, of_b, *places) if places else of_b, codes)

    vectors = [divided(y, _WITH_ADJOINT) for y in vectors]
    if vectors and places:
        vectors = [*backend.run(TAKE_ROWS, *vectors, *places)[0]]
    return (values, *vectors), all_codes


def _unsorted(backend: Backend, codes: Array, places: Array) -> Array:
    """Number a failing pivot by its row in the caller's matrix."""
    xp, n = backend.xp, places.shape[-1]
    rows = xp.arange(1, n + 1, dtype=xp.int32, device=device_of(places))
    found = xp.max(xp.where(places + 1 == codes[..., None], rows, 0), axis=-1)
    return xp.where(codes <= n, found, codes)


EIGH_GENERALIZED, EIGVALSH_GENERALIZED = (
    Composite(
        f"{standard.name}_generalized",
        PENCIL,
        partial(_generalized, standard),
        bad_pivot=_INDEFINITE,
    )
    for standard in (EIGH, EIGVALSH)
)
