"""A v = w B v for a positive definite B = L L^H, as the eigenproblem of L^-1 A L^-H."""

from collections.abc import Sequence
from functools import partial

from ..arrays import adjoint, hermitian_part, is_complex, without_repeats
from ..backend import Backend
from ..cholesky import CHOLESKY
from ..operation import Composite, Part, Primitive
from ..shapes import Cores
from ..spectral import EIGH, EIGVALSH
from ..triangular import SOLVE_TRIANGULAR
from ..types import Array, Options, Outcome, Shape

_PENCIL = Cores(("nn", "nn"), names=("a", "b"))
_INDEFINITE = (
    "has a b that is not positive definite (pivot {}). Add a small multiple of the identity to b."
)
_WITH_L, _WITH_ADJOINT = (False, False, False), (False, False, True)


def _mirrored(backend: Backend, a: Array) -> Array:
    xp, distinct = backend.xp, without_repeats(backend, a, core_rank=2)
    lower, strict = xp.tril(distinct), xp.tril(distinct, k=-1)
    # The longer way also drops the imaginary parts on the diagonal.
    whole = hermitian_part(xp, lower + strict) if is_complex(xp, a) else lower + strict.mT
    return whole if distinct is a else xp.broadcast_to(whole, a.shape)


def _factor(backend: Backend, b: Array) -> Outcome:
    distinct = without_repeats(backend, b, core_rank=2)
    (lower,), codes = backend.run(CHOLESKY, distinct, options=(False,))
    return (lower if distinct is b else backend.xp.broadcast_to(lower, b.shape),), codes


def _generalized(standard: Primitive, backend: Backend, a: Array, b: Array) -> Outcome:
    xp = backend.xp
    (lower,), of_b = _factor(backend, b)

    def divided(x: Array, options: Options = _WITH_L) -> Array:
        return backend.run(SOLVE_TRIANGULAR, lower, x, options=options)[0][0]

    # A failed factor is NaN, and so then is all that follows.
    reduced = divided(adjoint(xp, divided(_mirrored(backend, a))))
    (values, *vectors), codes = backend.run(standard, reduced)

    def all_codes() -> Array | None:
        return codes if of_b is None or codes is None else xp.where(of_b != 0, of_b, codes)

    return (values, *(divided(y, _WITH_ADJOINT) for y in vectors)), all_codes


def _parts(standard: Primitive, shapes: Sequence[Shape], options: Options) -> list[Part]:
    a, b = shapes
    reduced = _PENCIL(shapes, ()).shape("nn")
    factor, divide = Part(CHOLESKY, [b], (False,)), Part(SOLVE_TRIANGULAR, [b, a], _WITH_L)
    return [factor, divide, Part(standard, [reduced])]


EIGH_GENERALIZED, EIGVALSH_GENERALIZED = (
    Composite(
        f"{standard.name}_generalized",
        _PENCIL,
        partial(_generalized, standard),
        bad_pivot=_INDEFINITE,
        parts=partial(_parts, standard),
    )
    for standard in (EIGH, EIGVALSH)
)
