"""Says which route a call would take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.errstate import state
from xla_linalg_backends.core.plan.tracing import summarize
from xla_linalg_backends.core.types import Summary
from xla_linalg_backends.registry import common_library

from . import linalg
from .linalg._dispatch import Probe, Probed


@dataclass(frozen=True)
class Explanation:
    """How a call would run. `route` and `reason` are for reading: their wording may change."""

    route: str
    reason: str
    blocks_host: bool


@dataclass(frozen=True)
class FusedExplanation(Explanation):
    """How a fused function would run."""

    kernels: int | None  # None if it is not traced
    splits: tuple[str, ...] = field(default=(), repr=False)  # `reason` joins them.
    source: str = field(default="", repr=False)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Say how a call to a `linalg` function or a fused one would run, without compiling it.

    Returns
    -------
    Explanation
        `route` names the implementation and `reason` says why it is chosen. `blocks_host` is False
        if the call only queues work on a GPU, and so can be captured in a CUDA graph.

        For a fused function, `kernels` counts the launches of its forward pass, or on a CPU the
        passes over the batch. An ordinary call between generated kernels counts once for each of
        its routines. `splits` says what forced each launch beyond the first, and `source` holds
        the generated C++, or a CPU's list of steps.

    Examples
    --------
    >>> xla_linalg.explain(linalg.inv, np.eye(3)).blocks_host
    True
    """
    if hasattr(function, "_fusion"):
        owner = (function.__self__,) if isinstance(function, MethodType) else ()
        return _explain_fused(function._fusion, (*owner, *args), kwargs)
    name = getattr(function, "__name__", "")
    if name == "LinAlgError" or getattr(linalg, name, None) is not function:
        raise TypeError(
            f"explain: needs a function of xla_linalg.linalg or a fused one, but got {function!r}."
        )
    first = int(name == "einsum")  # Its subscripts precede the arrays.
    if len(args) <= first:
        raise TypeError(f"explain: needs the arguments of the call to {name}, but got no array.")
    probe: Any = Probe(args[first])
    if name == "multi_dot" and isinstance(args[0], list | tuple):
        probe = [*map(Probe, args[0])]
    try:
        function(*args[:first], probe, *args[first + 1 :], **kwargs)
    except Probed as probed:
        route, checked = _route(probed)
    if checked and state.get().mode == "raise" and not route.blocks_host:
        return Explanation(route.name, f"{route.reason}; errstate('raise') waits for it", True)
    return Explanation(route.name, route.reason, route.blocks_host)


def _route(probed: Probed) -> tuple[Summary, bool]:
    """Return it, and whether `errstate` may make the call wait."""
    operation, arrays, options = probed.operation, probed.arrays, probed.options
    library = common_library(operation.name, arrays)
    if not isinstance(library, Backend):
        return library.explain(operation, arrays, options), False
    backend = library.computing(arrays)
    layouts = backend.planner.describe(operation, arrays)
    return summarize(backend, operation, layouts, options), probed.checked


def _explain_fused(fusion: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> FusedExplanation:
    from xla_linalg_backends.fusion.trace import Trace

    trace, values = fusion.find(args, kwargs)
    if isinstance(trace, Trace) and not fusion.obstacle:
        report = trace.program().explain(values)
        modes = {check.mode or state.get().mode for check in trace.checks}
        report = report._replace(blocks_host=report.blocks_host or "raise" in modes)
    elif hasattr(trace, "explain"):  # It is JAX's, or maps over Dask's blocks.
        report = trace.explain(values)
    else:
        cause = fusion.obstacle or "its arrays' library must see each step"
        return FusedExplanation("plain", f"it runs unfused, because {cause}", True, None)
    reason = "; ".join(report.splits) or "nothing forces a split"
    source = "\n".join(f"// {x.entry}\n{x.body}" for x in report.sources)
    fields = report.route, reason, report.blocks_host, report.kernels, report.splits
    return FusedExplanation(*fields, source)
