"""Where ordinary calls are quicker than kernels, the function as it is written is the quickest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .evaluate import copy_of, share_memory
from .matrix_functions import with_exact_rules
from .partition import ITERATIVE
from .trace import Trace

Plain = Callable[[tuple[Any, ...], dict[str, Any], Sequence[Any]], Any]


def as_written(trace: Trace, function: Callable[..., Any], values: Sequence[Any]) -> Plain | None:
    """Return a function of the arguments and of the graph's inputs, or None if the graph must run.

    Its results lie as the graph's do, and it warns of no overflow.
    """
    run: Any = trace.run
    program = run.passes(values).forward if trace.records else run
    if not program.is_declined or _means_more(trace):
        return None
    if trace.backend.name == "numpy":
        function = np.errstate(all="ignore")(function)
    finish, build = trace.backend.finish, trace.build
    parts = [*zip(trace.getters, share_memory(trace.graph.outputs), strict=False)]

    def call(args: tuple[Any, ...], kwargs: dict[str, Any], values: Sequence[Any]) -> Any:
        try:
            result, outputs = function(*args, **kwargs), []
            for get, shares in parts:
                outputs.append(finish(copy_of(get(result)) if shares else get(result)))
            return build(values, outputs)
        except Exception:  # The library's routines refuse some matrices for which ours give NaN.
            pass
        return trace(values)

    return call


def _means_more(trace: Trace) -> bool:
    """Say whether the graph obeys an `errstate` that the function ignores, or has better rules."""
    if trace.replaced - {"auto"}:
        return True
    if not trace.records:
        return False
    graph = trace.graph
    if trace.replaced and any(x.name.startswith(ITERATIVE) for x in graph.nodes()):
        return True
    return with_exact_rules(trace.backend, graph.outputs) != graph.outputs
