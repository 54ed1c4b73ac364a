"""QR by Householder reflectors, in LAPACK's packed form and as two factors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..arrays import adjoint, scaled
from ..backend import Backend
from ..errors import not_finite
from ..fallback.chunking import in_chunks
from ..fallback.folding import folded
from ..fallback.scaling import range_scale
from ..fallback.screening import screened
from ..operation import Composed, Output, Part, Primitive
from ..plan.runners import nan_where_failed
from ..shapes import MATRIX, Cores, Problem, listed
from ..types import Array, Options, Outcome, Shape
from .spectral import declare_scaled, unitary


def _geqrf(backend: Backend, x: Array) -> Outcome:
    xp = backend.xp

    def on_finite(x: Array) -> Outcome:
        scale = range_scale(backend, x)
        if scale is None:
            return backend.factors.geqrf(x), None
        packed, tau = backend.factors.geqrf(x * scale[..., None, None])
        r = scaled(xp, xp.triu(packed), 1 / scale[..., None, None])
        return (r + xp.tril(packed, k=-1), tau), None

    return in_chunks(backend, "geqrf", partial(screened, backend, on_finite), x)


GEQRF = Primitive("geqrf", MATRIX, _geqrf, routine="geqrf", outputs=(Output("mn"), Output("r")))


class _ReflectorCores(Cores):
    def __call__(self, shapes: Sequence[Shape], options: Options) -> Problem:
        problem = super().__call__(shapes, options)
        if problem.sizes["t"] > problem.sizes["r"]:
            raise ValueError(
                f"needs at most min(m, n) entries of tau, but got shapes {listed(shapes[:2])}."
            )
        return problem


def _with_finite_reflectors(
    backend: Backend, routine: Callable[[Array, Array], Array], packed: Array, tau: Array
) -> Outcome:
    """Call a routine with the columns that hold reflectors, zeroed where they are not read."""
    xp = backend.xp
    vectors = xp.tril(packed[..., : tau.shape[-1]], k=-1)
    passed = xp.all(xp.isfinite(vectors), axis=(-2, -1)) & xp.all(xp.isfinite(tau), axis=-1)
    result = routine(
        xp.where(passed[..., None, None], vectors, 0), xp.where(passed[..., None], tau, 0)
    )
    return (result,), xp.astype(~passed, xp.int32) * not_finite(packed.shape[-1])


def _orgqr(backend: Backend, packed: Array, tau: Array, complete: bool) -> Outcome:
    xp = backend.xp
    columns = packed.shape[-2] if complete else min(packed.shape[-2:])

    def routine(vectors: Array, tau: Array) -> Array:
        shape = (*vectors.shape[:-1], columns - tau.shape[-1])
        padding = xp.zeros(shape, dtype=tau.dtype, device=tau.device)
        return backend.factors.orgqr(xp.concat([vectors, padding], axis=-1), tau)

    return _with_finite_reflectors(backend, routine, packed, tau)


ORGQR, _COMPLETE_ORGQR = (
    Primitive(
        "orgqr",
        _ReflectorCores(("mn", "t")),
        partial(_orgqr, complete=core == "mm"),
        routine="orgqr",
        outputs=(unitary(core),),
    )
    for core in ("mr", "mm")
)


def _ormqr(
    backend: Backend, packed: Array, tau: Array, c: Array, left: bool, conjugated: bool
) -> Outcome:
    if not left:  # C Q = (Q^H C^H)^H
        (y,), codes = _ormqr(backend, packed, tau, adjoint(backend.xp, c), True, not conjugated)
        return (adjoint(backend.xp, y),), codes

    def routine(packed: Array, c: Array, tau: Array) -> Outcome:
        apply = partial(backend.factors.ormqr, c=c, adjoint=conjugated)
        return _with_finite_reflectors(backend, apply, packed, tau)

    return folded(backend, routine, packed, c, tau)


LEFT_ORMQR, RIGHT_ORMQR = (
    Primitive(
        "ormqr",
        _ReflectorCores(("mn", "t", core), optional="k"),
        _ormqr,
        promoted_operands=3,
        routine="ormqr",
        outputs=(Output(core, when_empty="operand"),),
    )
    for core in ("mk", "km")
)


def _declare_qr(mode: str, inner: str, orgqr: Primitive) -> Primitive:
    def from_reflectors(backend: Backend, x: Array) -> Outcome:
        (packed, tau), codes = backend.run(GEQRF, x)
        (q,), _ = backend.run(orgqr, packed, tau)
        r = backend.xp.triu(packed[..., : q.shape[-1], :])
        return (q, nan_where_failed(backend, r, codes)), codes

    def parts(shapes: Sequence[Shape], options: Options) -> list[Part]:
        (shape,) = shapes
        return [Part(GEQRF, shapes), Part(orgqr, [shape, (*shape[:-2], min(shape[-2:]))])]

    outputs = unitary(f"m{inner}"), Output(f"{inner}n")
    direct = declare_scaled("qr", MATRIX, *outputs, carries_scale=1, mode=mode)
    return replace(direct, composed=Composed(from_reflectors, parts))


QR = {
    "reduced": _declare_qr("reduced", "r", ORGQR),
    "complete": _declare_qr("complete", "m", _COMPLETE_ORGQR),
}
