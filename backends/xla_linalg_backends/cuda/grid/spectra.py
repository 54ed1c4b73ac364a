"""eigh and the SVD: reduction to a band, bisection for its values, and merges for its vectors."""

from dataclasses import replace

from ...core.dtypes import real_of
from ..spec import MOST_WARPS, ceil_div
from ..tuning import grid_spectral as tuning
from .block_jacobi import solve_graded
from .copies import ZERO, Checks, by_strips, finish, load
from .matrices import ABSENT, Matrices
from .merges import find_vectors
from .products import orthonormalize
from .qr import factor_in_place, multiply_by_q
from .reduction import reduce, reduce_in_registers
from .schedule import Schedule

_WARPS, _NOTES, _IS_GRADED = 8, 3, 1


def starts_with_qr(m: int, n: int) -> bool:
    """See kernels/spectral/graded_svd.hpp."""
    return n > 2 and m >= 8 * n // 5


def _is_hermitian(on: Schedule) -> bool:
    return on.call.routine.startswith("eig")


def _inspect(on: Schedule, a: Matrices, checks: Checks, *sorting: Matrices) -> Matrices:
    """Return the notes of kernels/grid/scales.hpp."""
    constants, strips = {"hermitian": _is_hermitian(on)}, by_strips(a)
    sizes, notes = on.allocate(1, strips["parts"], "int32"), on.allocate(1, _NOTES, "int32")
    on.launch("scales:Measure", (a, sizes), constants=constants, **strips)
    on.launch(
        "scales:Inspect",
        (a, sizes, notes, checks.reserve(1), *sorting),
        (on.call.columns,),
        warps=_WARPS if a.rows < 512 else MOST_WARPS,
        shared_bytes=(a.rows + 4) * sorting[-1].item_bytes if sorting else 0,
        constants=constants,
    )
    return notes


def _scaled_transpose(on: Schedule, a: Matrices, notes: Matrices, copy: Matrices) -> Matrices:
    result, constants = on.allocate(a.columns, a.rows), {"hermitian": _is_hermitian(on)}
    on.launch(
        "scales:LoadScaled", (result, a, notes, copy), constants=constants, **by_strips(result)
    )
    return result


def _bisect(on: Schedule, values: Matrices, band: Matrices, notes: Matrices) -> None:
    lanes = tuning.bisection_lanes(on.call, on.device)
    on.in_real_numbers().launch(
        "spectra:Bisect",
        (values, band, notes, on.codes),
        (on.call.columns, lanes),
        warps=tuning.BISECTION_WARPS,
        parts=ceil_div(lanes * values.columns, 32 * tuning.BISECTION_WARPS),
        shared_bytes=band.columns * band.item_bytes,
        constants={"hermitian": _is_hermitian(on)},
    )


def _reflect(on: Schedule, vectors: Matrices, v: Matrices, taus: Matrices) -> None:
    multiply_by_q(on, vectors, v, taus, adjoint=False, is_identity=False)


def eigh(on: Schedule) -> None:
    (a,), (values, *wanted), n, checks = on.inputs, on.outputs, on.call.columns, Checks(on)
    origins, scales = on.allocate(1, n, "int32"), on.allocate(3, n + 1, real_of(on.call.dtype))
    notes, vectors = _inspect(on, a, checks, origins, scales), ABSENT
    graded = notes[:, _IS_GRADED:]
    if wanted or tuning.starts_jacobi_from_vectors(on.call):
        vectors = wanted[0] if wanted else on.allocate(n, n)
        with on.only_where(graded):  # The place of the vectors is free until they are found.
            on.launch("scales:LoadSorted", (vectors, a, origins), **by_strips(a))
    with on.temporaries():
        reflectors = on.allocate(n, n) if vectors.rows else ABSENT
        band, taus = reduce_in_registers(on, (a, notes, vectors), reflectors) or reduce(
            on, _scaled_transpose(on, a, notes, vectors), [reflectors]
        )
        _bisect(on, values, band, notes)
        if vectors.rows:
            with on.only_where(ABSENT if wanted else graded):
                found = _eigenvectors(on, band, reflectors, taus[:1], vectors)
                finish(on, vectors, checks, ABSENT if found is vectors else found)
    with on.only_where(graded):
        solve_graded(on, notes, origins, scales, values, vectors)


def _eigenvectors(
    on: Schedule, band: Matrices, reflectors: Matrices, taus: Matrices, place: Matrices
) -> Matrices:
    """Return that place, unless its rows are not aligned, on which products are slower."""
    n, is_refined = place.rows, tuning.orthonormalizes(on.call, on.device)
    found = place if place.is_aligned and not is_refined else on.allocate(n, n)
    with on.temporaries():
        find_vectors(on, band, [found])
        _reflect(on, found, reflectors.transposed(), taus)
    if not is_refined:
        return found
    result = place if place.is_aligned else on.allocate(n, n)
    orthonormalize(on, result, found, spare=reflectors)
    return result


def svd(on: Schedule) -> None:
    """A wide matrix is worked on as its transpose, which exchanges the two sides."""
    (a,), wide, checks = on.inputs, on.call.rows < on.call.columns, Checks(on)
    a, has_vectors = a.transposed() if wide else a, on.call.routine == "svd"
    m, n = a.rows, a.columns
    is_tall = starts_with_qr(m, n)
    # QR takes a matrix by rows, and the reduction by columns.
    a = a.transposed() if is_tall else a
    notes = _inspect(on, a, checks)
    work = _scaled_transpose(on, a, notes, ABSENT)
    a, places = work if is_tall else work.transposed(), on.allocate(2, m, "int32")
    on.launch("scales:SortLines", (a, places), warps=_WARPS, shared_bytes=4 * (m + 3 * n + 8))
    if is_tall:
        work, taus_of_qr = on.allocate(n, n), on.allocate(1, n)
        load(on, replace(work, columns=work.down), wanted=(ZERO,) * 3)  # with its padding
        factor_in_place(on, a, work.transposed(), taus_of_qr)
    reflectors = [on.allocate(n, k) if has_vectors else ABSENT for k in (work.columns, n)]
    band, taus = reduce(on, work, reflectors)
    _bisect(on, on.outputs[has_vectors], band, notes)
    if not has_vectors:
        return
    u, _, vh = on.outputs
    left, right = on.allocate(m, vh.rows if wide else u.columns), work[:, :n]
    find_vectors(on, band, [right, left])
    _reflect(on, left[:n, :n] if is_tall else left, reflectors[0].transposed(), taus[:1])
    if is_tall:
        _reflect(on, left, a, taus_of_qr)
    _reflect(on, right, reflectors[1].adjoint(), taus[1:].conjugate())  # It gives conj(V).
    sides = (left, places[1:]), (right, places[:1])
    (of_u, u_places), (of_v, v_places) = sides[:: -1 if wide else 1]
    finish(on, u, checks, of_u, rows=u_places)
    finish(on, vh, checks, of_v.transposed(), columns=v_places)
