"""Checks a call as for any library, and hands it to the library's own functions."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from ..core import dtypes
from ..core.errors import blamed_on
from ..core.errstate import state
from ..core.operation import Operation
from ..core.plan.planner import require_dtypes
from ..core.shapes import Problem
from ..core.types import Array, Options, Summary
from .library import Library
from .lowerings import LOWERINGS, Lowering

_BEYOND_THE_STANDARD = "we have no way to compute it from the standard's functions"


class _Checked(NamedTuple):
    lowering: Lowering
    problem: Problem
    promoted: str
    computed_in: str


class StandardDelegate:
    def __init__(self, xp: Any) -> None:
        self.xp, self.name = xp, str(xp.__name__)

    def call(
        self, operation: Operation, arrays: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        library = Library(self.xp, operation.name)
        lowering, problem, promoted, dtype = _checked(library, operation, arrays, options)
        if (given := library.dtype_name(arrays[0].dtype)) in dtypes.SINGLE_OF_HALF:
            options = operation.for_half(options, given)
        count = operation.promoted_operands
        first, *others = [library.converted(x, dtype) for x in arrays[:count]]

        def routine(x: Array) -> Sequence[Array]:
            returned = lowering.function(library, x, *others, *arrays[count:], *options)
            return returned if isinstance(returned, tuple) else [returned]

        first = lowering.read(library, first, *options)
        # `norm` has no leading batch axes, and screens once it has moved them there.
        if operation.can_fail and problem.core_ranks:
            outputs: Sequence[Array] = library.screened(routine, first, len(problem.batch))
        else:
            outputs = routine(first)
        if promoted == dtype or promoted not in dtypes.SINGLE_OF_HALF:
            return outputs
        narrow = dtypes.rounded_back(promoted)
        names = [library.dtype_name(y.dtype) for y in outputs]
        return [
            library.converted(y, narrow.get(name, name))
            for y, name in zip(outputs, names, strict=True)
        ]

    def call_ex(
        self, operation: Operation, arrays: Sequence[Array], options: Options
    ) -> Sequence[Array]:
        raise Library(self.xp, operation.name).unavailable(_BEYOND_THE_STANDARD)

    def explain(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Summary:
        _checked(Library(self.xp, operation.name), operation, arrays, options)
        reason = "the library's own functions run, and we cannot know that they do not wait"
        return Summary(f"{self.name}:{operation.name}", reason, True)


def _checked(
    library: Library, operation: Operation, arrays: Sequence[Array], options: Options
) -> _Checked:
    if operation not in LOWERINGS:
        raise library.unavailable(_BEYOND_THE_STANDARD)
    mode = state.get().mode
    if operation.can_fail and mode != "auto":
        raise NotImplementedError(
            f"{operation.name}: errstate({mode!r}) is not available for arrays of "
            f"{library.xp.__name__}, which does not say which matrices failed. Call it under "
            "errstate('auto')."
        )
    with blamed_on(operation.name):
        shapes = [tuple(x.shape) for x in arrays]
        if any(size is None for shape in shapes for size in shape):
            raise ValueError(f"needs known sizes, but got shapes {shapes}.")
        problem = operation.shapes(shapes, options)
        require_dtypes(operation, [library.dtype_name(x.dtype) for x in arrays])
        kinds = [x.dtype for x in arrays[: operation.promoted_operands]]
        promoted = library.dtype_name(reduce(library.xp.result_type, kinds))
        dtype = dtypes.computed_in(operation.domain, promoted, library.default_float(arrays[0]))
    return _Checked(LOWERINGS[operation], problem, promoted, dtype)
