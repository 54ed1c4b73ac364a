"""Eigenvalues and singular values."""

from functools import partial

from ..arrays import scaled
from ..backend import Backend
from ..dtypes import complex_of, real_of
from ..fallback import graded_eigh
from ..fallback.chunking import in_chunks, isolated
from ..fallback.eigenvector_refinement import refine
from ..fallback.retrying import with_retries
from ..fallback.scaling import is_ordinary, range_scale
from ..fallback.screening import Read, screened
from ..operation import Output, Primitive
from ..shapes import MATRIX, SQUARE, Cores
from ..types import Array, Outcome


def declare_scaled(
    name: str,
    shapes: Cores,
    *outputs: Output,
    carries_scale: int = 0,
    read: Read = "all",
    **arguments: object,
) -> Primitive:
    """Declare a call of the library's routine. Only output `carries_scale` grows with the input."""

    def in_range(backend: Backend, x: Array) -> list[Array]:
        if name == "qr":  # It does not iterate, and does not wait for the device.
            returned = backend.routines.spectral(name, x, **arguments)
            returned = returned if len(outputs) > 1 else [returned]
        else:
            returned = with_retries(backend, name, x, **arguments)
        dtype = backend.dtype_name(x.dtype)
        results = [
            backend.convert(y, output.dtype(dtype))
            for y, output in zip(returned, outputs, strict=True)
        ]
        if name == "eig":
            results[1] = refine(backend, x, *results)
        return results

    def on_finite(backend: Backend, x: Array) -> list[Array]:
        xp = backend.xp
        scale = range_scale(backend, xp.tril(x) if read == "lower" else x)
        if scale is None:
            return in_range(backend, x)
        results = in_range(backend, x * scale[..., None, None])
        per_matrix = (..., *[None] * len(outputs[carries_scale].core))
        results[carries_scale] = scaled(xp, results[carries_scale], 1 / scale[per_matrix])
        return results

    def on_chunk(backend: Backend, x: Array) -> Outcome:
        ordinary = is_ordinary(backend, x, read)
        solver: graded_eigh.Solver = partial(in_range if ordinary else on_finite, backend)
        if name in ("eigh", "eigvalsh"):
            solver = partial(graded_eigh.solve, backend, solver, name == "eigh")
        routine = partial(isolated, backend, lambda x: (solver(x), None))
        return routine(x) if ordinary else screened(backend, routine, x, read)

    def portable(backend: Backend, x: Array) -> Outcome:
        return in_chunks(backend, name, partial(on_chunk, backend), x)

    return Primitive(
        name, shapes, portable, skips_repeats=name != "qr", routine=name, outputs=outputs
    )


def unitary(core: str) -> Output:
    return Output(core, when_empty="eye")


_EIGENVALUES = Output("n", complex_of)
_REAL_EIGENVALUES = Output("n", real_of)
_SINGULAR_VALUES = Output("r", real_of)

EIGH = declare_scaled("eigh", SQUARE, _REAL_EIGENVALUES, Output("nn"), read="lower")
EIGVALSH = declare_scaled("eigvalsh", SQUARE, _REAL_EIGENVALUES, read="lower")
EIG = declare_scaled("eig", SQUARE, _EIGENVALUES, Output("nn", complex_of))
EIGVALS = declare_scaled("eigvals", SQUARE, _EIGENVALUES)
SVDVALS = declare_scaled("svdvals", MATRIX, _SINGULAR_VALUES)
FULL_SVD, REDUCED_SVD = (
    declare_scaled(
        "svd",
        MATRIX,
        unitary(u),
        _SINGULAR_VALUES,
        unitary(vh),
        carries_scale=1,
        full_matrices=full,
    )
    for u, vh, full in (("mm", "nn", True), ("mr", "rn", False))
)
