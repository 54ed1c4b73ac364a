"""Eigenvalues and singular values."""

from collections.abc import Callable
from functools import partial

from ..dtypes import complex_of, real_of
from ..fallback import spectra
from ..operation import Output, Primitive
from ..shapes import MATRIX, SQUARE, Cores
from ..types import Outcome


def unitary(core: str) -> Output:
    return Output(core, when_empty="eye")


_EIGENVALUES = Output("n", complex_of)
_REAL_EIGENVALUES = Output("n", real_of)
_SINGULAR_VALUES = Output("r", real_of)


def _declare(
    name: str, shapes: Cores, portable: Callable[..., Outcome], *outputs: Output
) -> Primitive:
    return Primitive(name, shapes, portable, skips_repeats=True, routine=name, outputs=outputs)


EIGH = _declare("eigh", SQUARE, spectra.eigh, _REAL_EIGENVALUES, Output("nn"))
EIGVALSH = _declare("eigvalsh", SQUARE, spectra.eigvalsh, _REAL_EIGENVALUES)
EIG = _declare("eig", SQUARE, spectra.eig, _EIGENVALUES, Output("nn", complex_of))
EIGVALS = _declare("eigvals", SQUARE, spectra.eigvals, _EIGENVALUES)
SVDVALS = _declare("svdvals", MATRIX, spectra.svdvals, _SINGULAR_VALUES)
FULL_SVD, REDUCED_SVD = (
    _declare(
        "svd",
        MATRIX,
        partial(spectra.svd, full_matrices=full),
        unitary(u),
        _SINGULAR_VALUES,
        unitary(vh),
    )
    for u, vh, full in (("mm", "nn", True), ("mr", "rn", False))
)
