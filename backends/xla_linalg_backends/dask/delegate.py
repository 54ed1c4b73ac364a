"""Checks a call on Dask arrays, and picks the way to spread it over their blocks."""

from collections.abc import Callable, Sequence

from ..core.operation import Operation
from ..core.ops.matmul import MATMUL
from ..core.ops.norm_by_axes import FALLIBLE_NORM, NORM
from ..core.ops.norms import ENTRYWISE_NORM, VECTOR_NORM
from ..core.ops.products import CROSS, OUTER, TENSORDOT, VECDOT
from ..core.ops.structure import DIAGONAL, TRACE, TRANSPOSE
from ..core.types import Array, Options, Summary
from . import norms, products, stacked
from .request import Request, checked

# These have a way of their own. Any other operation runs on whole matrices, as it is declared.
_BY_AXES: dict[Operation, Callable[..., Array]] = {
    MATMUL: products.matmul,
    TENSORDOT: products.tensordot,
    VECDOT: products.vecdot,
    CROSS: products.cross,
    OUTER: products.outer,
    TRANSPOSE: products.transpose,
    DIAGONAL: products.diagonal,
    TRACE: products.trace,
    VECTOR_NORM: norms.vector_norm,
    ENTRYWISE_NORM: norms.entrywise_norm,
    NORM: norms.norm,
    FALLIBLE_NORM: norms.norm,
}


class DaskDelegate:
    name = "dask"

    def call(
        self, operation: Operation, arrays: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        request = checked(operation, arrays, options)
        return [_by_axes(request)] if operation in _BY_AXES else stacked.outputs(request)

    def call_ex(
        self, operation: Operation, arrays: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        return stacked.outputs_and_codes(checked(operation, arrays, options))

    def explain(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Summary:
        request = checked(operation, arrays, options)
        if operation not in _BY_AXES:
            return stacked.explain(request)
        reason = (
            f"it adds tasks to the graph, for a result of {_by_axes(request).npartitions} blocks"
        )
        return Summary(f"dask:{operation.name}", reason, False)


def _by_axes(request: Request) -> Array:
    return _BY_AXES[request.operation](request, *request.operands, *request.options)
