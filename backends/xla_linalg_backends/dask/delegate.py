"""Checks a call on Dask arrays, and maps it over their blocks."""

from collections.abc import Callable, Sequence

from ..core.operation import Operation
from ..core.ops.einsum import EINSUM
from ..core.ops.matmul import MATMUL
from ..core.ops.multi_dot import MULTI_DOT
from ..core.ops.norms.norms import ENTRYWISE_NORM, FALLIBLE_NORM, NORM, VECTOR_NORM
from ..core.ops.products import CROSS, OUTER, TENSORDOT, VECDOT
from ..core.ops.structure import DIAGONAL, TRACE, TRANSPOSE
from ..core.types import Array, Options, Summary
from . import norms, products, stacked
from .request import Request, checked

# These can work on split matrices. Any other operation runs on whole matrices, as it is declared.
_BY_AXES: dict[Operation, Callable[..., Array]] = {
    MATMUL: products.matmul,
    TENSORDOT: products.tensordot,
    MULTI_DOT: products.multi_dot,
    EINSUM: products.einsum,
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
    """Takes whole calls in place of a backend. It checks them, and applies `errstate`."""

    name = "dask"

    def call(
        self, operation: Operation, arrays: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        request = checked(operation, arrays, options)
        return [_by_axes(request)] if operation in _BY_AXES else stacked.outputs(request)

    def call_ex(
        self, operation: Operation, arrays: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        """Return the outputs and then the failure codes, whatever `errstate` says."""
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
