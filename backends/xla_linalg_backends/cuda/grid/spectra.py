"""eigh and the SVD: reduction to a band, bisection for its values, and merges for its vectors."""

from ..spec import MOST_WARPS, ceil_div
from ..tuning import grid_spectral as tuning
from .copies import Checks, by_strips, finish
from .matrices import ABSENT, Matrices
from .merges import find_vectors
from .qr import multiply_by_q
from .reduction import reduce
from .schedule import Schedule


class _Reduced:
    """A matrix that is not wide, after it has been sorted, scaled and reduced."""

    def __init__(self, on: Schedule, a: Matrices, hermitian: bool) -> None:
        m, n, self._on = a.rows, a.columns, on
        self._constants = constants = {"hermitian": hermitian}
        sizes, orders = on.allocate(3, m, "int32"), on.allocate(4, m, "int32")
        self.notes, self.checks = on.allocate(1, 2, "int32"), Checks(on)
        self.row_places, self.column_places = orders[2:3], orders[3:]
        self.columns = on.allocate(n, m)  # It is free again afterwards.
        on.launch(
            "spectra:Measure", (a, sizes), warps=8, parts=ceil_div(m, 32), constants=constants
        )
        operands = a, sizes, orders, self.notes, self.checks.reserve(1)
        on.launch(
            "spectra:Sort",
            operands,
            (on.call.columns,),
            warps=8,
            shared_bytes=8 * m,
            constants=constants,
        )
        on.launch(
            "spectra:LoadSorted",
            (self.columns, a, orders, self.notes),
            constants=constants,
            **by_strips(self.columns),
        )
        lengths = [m] if hermitian else [m, n]
        self.reflectors = [on.allocate(n, k) if len(on.outputs) > 1 else ABSENT for k in lengths]
        self.band, self.taus = reduce(on, self.columns, self.reflectors, hermitian)

    def find_values(self, values: Matrices) -> None:
        on, warps = self._on, tuning.BISECTION_WARPS
        on.in_real_numbers().launch(
            "spectra:Bisect",
            (values, self.band, self.notes, on.codes),
            (on.call.columns,),
            warps=warps,
            parts=ceil_div(values.columns, 32 * warps),
            shared_bytes=self.band.columns * self.band.item_bytes,
            constants=self._constants,
        )

    def reflect(self, vectors: Matrices, side: int) -> None:
        """Turn the band's vectors into the matrix's. Those on the right come out conjugated."""
        v, taus = self.reflectors[side].transposed(), self.taus[side : side + 1]
        if side:
            v, taus = v.conjugate(), taus.conjugate()
        multiply_by_q(self._on, vectors, v, taus, adjoint=False, is_identity=False)


def eigh(on: Schedule) -> None:
    (a,), (values, *wanted), n = on.inputs, on.outputs, on.call.columns
    reduced = _Reduced(on, a, hermitian=True)
    reduced.find_values(values)
    vectors, work = wanted[0] if wanted else ABSENT, reduced.columns
    if wanted:
        find_vectors(on, reduced.band, [work])
        reduced.reflect(work, 0)
        finish(on, vectors, reduced.checks, work, rows=reduced.row_places)
    if n <= tuning.LARGEST_FOR_JACOBI:
        operands = a, reduced.notes, work, *reduced.reflectors, values, vectors, on.codes
        on.launch("spectra:SolveGraded", operands, warps=MOST_WARPS, shared_bytes=32 * (n + 2))


def svd(on: Schedule) -> None:
    """A wide matrix is worked on as its transpose, which exchanges the two sides."""
    (a,), wide = on.inputs, on.call.rows < on.call.columns
    reduced = _Reduced(on, a.transposed() if wide else a, hermitian=False)
    if on.call.routine == "svdvals":
        reduced.find_values(*on.outputs)
        return
    u, values, vh = on.outputs
    reduced.find_values(values)
    rows, columns = (vh.columns, vh.rows) if wide else (u.rows, u.columns)
    left = reduced.columns if rows == values.columns else on.allocate(rows, columns)
    right = on.allocate(values.columns, values.columns)
    find_vectors(on, reduced.band, [right, left])
    reduced.reflect(left, 0)
    reduced.reflect(right, 1)
    sides = (left, reduced.row_places), (right, reduced.column_places)
    (of_u, u_places), (of_v, v_places) = sides[:: -1 if wide else 1]
    finish(on, u, reduced.checks, of_u, rows=u_places)
    finish(on, vh, reduced.checks, of_v.transposed(), columns=v_places)
