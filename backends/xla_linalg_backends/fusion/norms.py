"""The passes of a norm whose vectors are too long for one problem, as those across a batch are.

Ordinary reductions find it. Each entry is then a problem of the backward formula.
"""

import math
from collections.abc import Sequence

from ..core.backend import Backend
from ..core.dtypes import real_of
from ..core.formula import Formula
from ..core.operation import Composite
from ..core.ops.norms.entrywise import norm_gradient, norm_with_residuals
from ..core.types import Array, Axes, Layout, Outcome, Route, dense_strides
from .passes import Places


class NormPasses:
    """It stands in for the `CompositePasses` of a norm of entries."""

    saved: Places = (0,)
    live: Places = (0,)
    count = 1

    def __init__(
        self, operation: Composite, x: Layout, axes: Axes, keepdims: bool, order: float
    ) -> None:
        self.operation, self._operand, self._axes, self._order = operation, x, axes, order
        self.kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
        self._shape = tuple(n for axis, n in enumerate(self.kept) if keepdims or axis not in axes)
        ranks = (0,) * (2 if order == 1 else 4)
        self._backward = Formula(f"{operation.name}_backward", norm_gradient, (order,), ranks)

    def backward(self, used: Places) -> Formula:
        return self._backward

    def forward_route(self, backend: Backend) -> Route | None:
        """Return None unless the backward pass has a kernel."""
        x, real = self._operand, real_of(self._operand.dtype)
        each = Layout(self.kept, dense_strides(self.kept), real, x.device)
        read = [x, *[each] * (len(self._backward.core_ranks) - 1)]
        if math.isinf(self._order):
            read[1] = x._replace(dtype="bool")
        route = backend.planner.generated(self._backward, read)

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            with backend.scope(x.device):
                norm, *residuals = norm_with_residuals(backend, arrays[0], self._axes, self._order)
                return [
                    backend.finish(backend.xp.reshape(norm, self._shape)),
                    *residuals,
                    None,
                ], None

        return route and route._replace(prepare=lambda: run)
