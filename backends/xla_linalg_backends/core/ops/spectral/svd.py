"""The singular value decomposition.

For its derivatives, split U^H dA V into its Hermitian and skew parts. The first rotates U and V
together, by 1 / (s[j] - s[i]), and the second against each other, by 1 / (s[j] + s[i]). Kept apart,
the second stays exact where singular values repeat. The further columns of a full U or V move only
as far as the others push them.
"""

from collections.abc import Sequence
from functools import partial

from ...arrays import device_of, is_complex
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...dtypes import real_of
from ...fallback import spectra
from ...operation import Decomposition, Output, Primitive
from ...plan.runners import nan_where_failed
from ...shapes import MATRIX
from ...types import Array, Outcome, Select
from ..algebra import Algebra, first_columns, first_rows
from ..matmul import exact_product
from ..qr import GEQRF, QR
from .basis import shrunk, values_only, with_choice_of_basis
from .eigh import aligned
from .pairs import is_unresolved
from .scales import scales_of
from .spectrum import Sizes, Spectrum, Terms


def _spectrum(on: Algebra, u: Array, s: Array, v: Array) -> Spectrum:
    def scales(select: Select) -> Array:
        """Graded rows show in U, and graded columns in V."""
        return on.xp.minimum(*(scales_of(on, select(x), select(s)) for x in (u, v)))

    n = s.shape[-1]
    further = n + (u.shape[-2] != v.shape[-2] and n > 0)
    return Spectrum(on, s, scales, further_rows=further, has_phases=is_complex(on.xp, u))


def _table(on: Algebra, together: Array, against: Array, outwards: Array | None) -> Array:
    """Stack the numerators that are divided by the gaps, by the sums, and by the values."""
    xp = on.xp
    if outwards is None:
        return xp.concat([together, against], axis=-2) * 0.5
    # The table has one row for the part outside the span of U: its largest entries.
    peaks = xp.max(xp.abs(on.detach(outwards)), axis=-2, keepdims=True)
    peaks = xp.astype(peaks, against.dtype, copy=False)
    return xp.concat([together * 0.5, against * 0.5, peaks], axis=-2)


def _divided(terms: Terms, outwards: Array | None) -> tuple[Array, Array, Array | None]:
    """Return the three parts of `_table`, each divided as it should be."""
    table, n = terms.product(), terms.weights.shape[-1]
    if outwards is not None:
        outwards = outwards * terms.weights[..., 2 * n :, :]
    return first_rows(table, n), table[..., n : 2 * n, :], outwards


def _align(on: Algebra, results: Sequence[Array], a: Array, da: Array) -> Sequence[Array]:
    u, s, vh = results
    if da.shape[-2] >= da.shape[-1]:
        u, v = _align_when_tall(on, u, s, on.adjoint(vh), da)
    else:
        v, u = _align_when_tall(on, on.adjoint(vh), s, u, on.adjoint(da))
    return u, s, on.adjoint(v)


def _align_when_tall(on: Algebra, whole_u: Array, s: Array, v: Array, da: Array) -> Sequence[Array]:
    xp, n = on.xp, s.shape[-1]
    u, spectrum = whole_u[..., :n], _spectrum(on, whole_u[..., :n], s, v)
    if spectrum.is_separated():
        return whole_u, v
    u, v = aligned(spectrum, lambda: on.hermitian_part(on.product(on.adjoint(u), da, v)), u, v)
    whole_u = xp.concat([u, whole_u[..., n:]], axis=-1)
    places, nonzero = xp.arange(n, device=device_of(s)), ~is_unresolved(xp, s, 2 * spectrum.scales)
    rank = xp.max(xp.where(nonzero, places + 1, 0), axis=-1, keepdims=True)
    null = places >= rank
    if u.shape[-2] == n and not is_complex(xp, u):  # One such pair of vectors cannot rotate.
        null = null & (rank < n - 1)
    if not on.may_hold(null):
        return whole_u, v
    return _align_null_spaces(on, whole_u, v, da, null[..., None, :])


def _align_null_spaces(
    on: Algebra, whole_u: Array, v: Array, da: Array, null: Array
) -> Sequence[Array]:
    """The vectors of the value zero become those of the tangent between the two null spaces."""
    xp, n = on.xp, v.shape[-1]
    further = whole_u.shape[-1] - n
    kept, moved = xp.where(null, 0, whole_u[..., :n]), on.product(da, xp.where(null, v, 0))
    moved = shrunk(xp, moved - on.product(kept, on.product(on.adjoint(kept), moved)))
    u, _, vh = on.run(FULL_SVD if further else REDUCED_SVD, kept + moved)
    new_v = on.product(v, on.adjoint(vh))
    phases = on.diagonal(vh)[..., None, :]  # With these, a lone null vector stays as it is.
    phases = xp.where(phases == 0, 1, phases / xp.abs(phases))
    new_u = xp.concat([u[..., :n] * phases, u[..., n:]], axis=-1)
    beyond = xp.broadcast_to(null[..., -1:], (*null.shape[:-1], further))
    columns = xp.concat([null, beyond], axis=-1)
    return xp.where(columns, new_u, whole_u), xp.where(null, new_v * phases, v)


def _jvp_when_tall(on: Algebra, whole_u: Array, s: Array, v: Array, da: Array) -> list[Array]:
    n = s.shape[-1]
    u, moved = whole_u[..., :n], on.product(da, v)
    inner = on.product(on.adjoint(u), moved)
    outwards = moved - on.product(u, inner) if u.shape[-2] > n > 0 else None
    table = _table(on, inner + on.adjoint(inner), inner - on.adjoint(inner), outwards)
    terms = _spectrum(on, u, s, v).tangent_terms(table)
    together, against, outwards = _divided(terms, outwards)
    du = on.product(u, together + against)
    if outwards is not None:
        du = du + outwards
    if whole_u.shape[-1] > n:
        across = on.adjoint(du if outwards is None else outwards)
        du = on.xp.concat([du, -on.product(u, on.product(across, whole_u[..., n:]))], axis=-1)
    return [du, on.xp.real(on.diagonal(inner)), on.product(v, together - against)]


def _jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    u, s, vh = at.results
    if da.shape[-2] >= da.shape[-1]:
        du, ds, dv = _jvp_when_tall(on, u, s, on.adjoint(vh), da)
    else:
        dv, ds, du = _jvp_when_tall(on, on.adjoint(vh), s, u, on.adjoint(da))
    return du, ds, on.adjoint(dv)


def _vjp_when_tall(
    on: Algebra, whole_u: Array, s: Array, v: Array, whole_gu: Array, gs: Array | None, gv: Array
) -> Array:
    n = s.shape[-1]
    u, gu = whole_u[..., :n], first_columns(whole_gu, n)
    of_u, of_v = on.product(on.adjoint(u), gu), on.product(on.adjoint(v), gv)
    skew_u, skew_v = of_u - on.adjoint(of_u), of_v - on.adjoint(of_v)
    outwards = gu - on.product(u, of_u) if u.shape[-2] > n > 0 else None
    if outwards is not None and whole_u.shape[-1] > n:
        pushed = on.product(whole_u[..., n:], on.product(on.adjoint(whole_gu[..., n:]), u))
        outwards = outwards - pushed

    sizes = Sizes(on, [(u, gu), (v, gv)])
    table = _table(on, skew_u + skew_v, skew_u - skew_v, outwards)
    terms = _spectrum(on, u, s, v).gradient_terms(table, of_u + of_v, gs, sizes)
    together, against, outwards = _divided(terms, outwards)
    inner = together + against
    left = on.product(u, inner if gs is None else on.plus_diagonal(inner, gs))
    if outwards is not None:
        left = left + outwards
    return on.product(left, on.adjoint(v))


def _vjp(on: Algebra, at: Point, gu: Array | None, gs: Array, gvh: Array | None) -> Derivatives:
    u, s, vh = at.results
    if gu is None and gvh is None:
        u, vh = u[..., : s.shape[-1]], vh[..., : s.shape[-1], :]
        return (_spectrum(on, u, s, vh.mT).weighted_sum(u, gs, vh),)
    gu = on.xp.zeros_like(u) if gu is None else gu
    gv = on.adjoint(on.xp.zeros_like(vh) if gvh is None else gvh)
    if u.shape[-2] >= vh.shape[-1]:
        return (_vjp_when_tall(on, u, s, on.adjoint(vh), gu, gs, gv),)
    return (on.adjoint(_vjp_when_tall(on, on.adjoint(vh), s, u, gv, gs, gu)),)


def _declare(name: str, u: str, vh: str, full: bool) -> Primitive:
    outputs = Output(u, when_empty="eye"), Output("r", real_of), Output(vh, when_empty="eye")
    return Primitive(
        "svd",
        MATRIX,
        partial(spectra.svd, full_matrices=full),
        skips_repeats=True,
        outputs=outputs,
        derivative=with_choice_of_basis(Derivative(_jvp, _vjp, name), MATRIX, outputs, _align),
    )


FULL_SVD, REDUCED_SVD = _declare("full_svd", "mm", "nn", True), _declare("svd", "mr", "rn", False)
SVDVALS = values_only("svdvals", REDUCED_SVD, spectra.svdvals)


def counting_columns(backend: Backend, codes: Array, x: Array) -> Array:
    """Turn failure codes that count the lesser side of x into ones that count its columns."""
    return backend.xp.where(codes != 0, codes + (x.shape[-1] - min(x.shape[-2:])), codes)


def _values_after_qr(backend: Backend, x: Array) -> Outcome:
    tall = x.mT if x.shape[-2] < x.shape[-1] else x
    (packed, _), _ = backend.run(GEQRF, tall)
    values, codes = backend.run(SVDVALS, backend.xp.triu(packed[..., : tall.shape[-1], :]))
    return values, counting_columns(backend, codes, x)


def _factors_after_qr(mode: str, backend: Backend, x: Array) -> Outcome:
    wide, n = x.shape[-2] < x.shape[-1], min(x.shape[-2:])
    (q, r), _ = backend.run(QR[mode], x.mT if wide else x)
    (u, values, vh), codes = backend.run(REDUCED_SVD, r[..., :n, :])
    u = exact_product(backend, q[..., :n], u)
    if mode == "complete":
        u = backend.xp.concat([u, nan_where_failed(backend, q[..., n:], codes)], axis=-1)
    outputs = (vh.mT, values, u.mT) if wide else (u, values, vh)
    return outputs, counting_columns(backend, codes, x)


# For a tall or wide matrix, a route may take the SVD of the triangle of its QR factorisation.
AFTER_QR: dict[Primitive, Decomposition] = {
    SVDVALS: _values_after_qr,
    REDUCED_SVD: partial(_factors_after_qr, "reduced"),
    FULL_SVD: partial(_factors_after_qr, "complete"),
}
