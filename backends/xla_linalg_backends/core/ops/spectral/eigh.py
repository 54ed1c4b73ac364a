"""The eigenvalues and eigenvectors of a Hermitian matrix.

In the basis of the eigenvectors, the diagonal of dA moves the values, and each other entry rotates
one vector towards another. No vector changes its own phase, so a loss must not depend on that.
"""

from collections.abc import Callable, Sequence

from ...arrays import adjoint
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...dtypes import real_of
from ...fallback import spectra
from ...operation import Composite, Operation, Output, Primitive
from ...shapes import SQUARE
from ...types import Array, Outcome
from ..algebra import Algebra
from .basis import shrunk, values_only, with_choice_of_basis
from .pairs import is_unresolved
from .scales import scales_of
from .spectrum import Spectrum


def _spectrum(on: Algebra, values: Array, v: Array) -> Spectrum:
    return Spectrum(on, values, lambda select: scales_of(on, select(v), select(values)))


def aligned(spectrum: Spectrum, tangent: Callable[[], Array], *bases: Array) -> Sequence[Array]:
    """Rotate each repeated value's vectors until `tangent`, in their basis, is diagonal there."""
    on, xp, values = spectrum.on, spectrum.on.xp, spectrum.values
    if values.shape[-1] < 2 or spectrum.is_separated():
        return bases
    scales = spectrum.scales
    steps = ~is_unresolved(xp, xp.abs(xp.diff(values)), scales[..., 1:] + scales[..., :-1])
    steps = xp.astype(xp.concat([xp.zeros_like(steps[..., 0, None]), steps], axis=-1), values.dtype)
    labels = xp.cumulative_sum(steps, axis=-1)
    same = labels[..., None] == labels[..., None, :]
    repeated = same & (xp.count_nonzero(same, axis=-1)[..., None] > 1)
    # With their labels on the diagonal, the blocks keep their order.
    blocks = shrunk(xp, xp.where(repeated, tangent(), 0))
    _, rotation = on.run(EIGH, on.plus_diagonal(blocks, labels))
    rotation = xp.where(repeated, rotation, xp.astype(same, rotation.dtype))
    return [on.product(basis, rotation) for basis in bases]


def _align(on: Algebra, results: Sequence[Array], a: Array, da: Array) -> Sequence[Array]:
    values, v = results
    spectrum = _spectrum(on, values, v)
    return values, *aligned(spectrum, lambda: on.to_basis(v, on.hermitian_part(da)), v)


def _jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    values, v = at.results
    inner = on.to_basis(v, on.hermitian_part(da))
    terms = _spectrum(on, values, v).tangent_terms(inner)
    return on.xp.real(on.diagonal(inner)), on.product(v, terms.product())


def _vjp(on: Algebra, at: Point, gvalues: Array, gv: Array | None) -> Derivatives:
    values, v = at.results
    spectrum = _spectrum(on, values, v)
    if gv is None:
        return (spectrum.weighted_sum(v, gvalues, on.adjoint(v)),)
    return (on.from_basis(v, spectrum.hermitian_gradient(v, gvalues, gv)[0]),)


_OUTPUTS = Output("n", real_of), Output("nn")
EIGH = Primitive(
    "eigh",
    SQUARE,
    spectra.eigh,
    skips_repeats=True,
    outputs=_OUTPUTS,
    derivative=with_choice_of_basis(
        Derivative(_jvp, _vjp, "eigh", hermitian=(0,)), SQUARE, _OUTPUTS, _align
    ),
)
EIGVALSH = values_only("eigvalsh", EIGH, spectra.eigvalsh)


def _of_upper_triangle(lower: Operation) -> Composite:
    def portable(backend: Backend, x: Array) -> Outcome:
        return backend.run(lower, adjoint(backend.xp, x))

    return Composite(lower.name, SQUARE, portable, generated="never")  # A kernel reads any view.


UPPER_EIGH, UPPER_EIGVALSH = map(_of_upper_triangle, (EIGH, EIGVALSH))
