"""The Schur form of triangular matrices, which needs no arithmetic."""

from collections.abc import Sequence

import numpy as np

from ..core.backend import Backend
from ..core.dtypes import complex_of
from ..core.types import Array, Layout, Outcome, Route, Runner


def with_triangles_first(backend: Backend, layout: Layout, usual: Route) -> Route:
    """Reversing the rows and columns of a lower triangle makes it an upper one."""
    shape, dtype = layout.shape, complex_of(layout.dtype)
    corner = (*(0 for _ in shape[:-2]), -1, 0)

    def prepare() -> Runner:
        otherwise, below = usual.prepare(), np.tri(shape[-1], k=-1, dtype=bool)
        allocate = backend.allocator(shape, dtype, "cpu")

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            given = backend.to_numpy(arrays[0])
            for step in (1, -1):
                x = given[..., ::step, ::step]
                if x[corner] or ((x != 0) & below).any() or not np.isfinite(given).all():
                    continue
                outputs = allocate(), allocate()
                t, z = map(backend.to_numpy, outputs)
                t[...], z[...] = x, 0
                np.einsum("...ii->...i", z[..., ::step])[...] = 1
                return outputs, None
            return otherwise(arrays, with_codes)

        return run

    return usual._replace(prepare=prepare)
