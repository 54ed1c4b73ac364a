"""QR by Householder reflectors, in LAPACK's packed form and as two factors."""

from collections.abc import Sequence
from functools import partial

from ..backend import Backend
from ..fallback import direct, spectra
from ..operation import Output, Primitive
from ..plan.runners import nan_where_failed
from ..shapes import MATRIX, Cores, Problem, listed
from ..types import Array, Options, Outcome, Shape
from .spectral import unitary

GEQRF = Primitive(
    "geqrf", MATRIX, direct.geqrf, routine="geqrf", outputs=(Output("mn"), Output("r"))
)


class _ReflectorCores(Cores):
    def __call__(self, shapes: Sequence[Shape], options: Options) -> Problem:
        problem = super().__call__(shapes, options)
        if problem.sizes["t"] > problem.sizes["r"]:
            raise ValueError(
                f"needs at most min(m, n) entries of tau, but got shapes {listed(shapes[:2])}."
            )
        return problem


ORGQR, _COMPLETE_ORGQR = (
    Primitive(
        "orgqr",
        _ReflectorCores(("mn", "t")),
        partial(direct.orgqr, complete=core == "mm"),
        routine="orgqr",
        outputs=(unitary(core),),
    )
    for core in ("mr", "mm")
)


LEFT_ORMQR, RIGHT_ORMQR = (
    Primitive(
        "ormqr",
        _ReflectorCores(("mn", "t", core), optional="k"),
        direct.ormqr,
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

    outputs = unitary(f"m{inner}"), Output(f"{inner}n")
    return Primitive(
        "qr",
        MATRIX,
        partial(spectra.qr, mode=mode),
        routine="qr",
        outputs=outputs,
        decomposition=from_reflectors,
    )


QR = {
    "reduced": _declare_qr("reduced", "r", ORGQR),
    "complete": _declare_qr("complete", "m", _COMPLETE_ORGQR),
}
