"""Says which route a call would take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xla_linalg_backends.core.errstate import state

from . import linalg
from .linalg._dispatch import Probe, Probed


@dataclass(frozen=True)
class Explanation:
    """How a call would run. `route` and `reason` are for reading: their wording may change."""

    route: str
    reason: str
    blocks_host: bool


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Say how a call to a `linalg` function would run, without running or compiling it.

    Returns
    -------
    Explanation
        `route` names the implementation and `reason` says why it is chosen. `blocks_host` is False
        if the call only queues work on a GPU, and so can be captured in a CUDA graph.

    Examples
    --------
    >>> xla_linalg.explain(linalg.inv, np.eye(3)).blocks_host
    True
    """
    name = getattr(function, "__name__", "")
    if name == "LinAlgError" or getattr(linalg, name, None) is not function:
        raise TypeError(f"explain: needs a function of xla_linalg.linalg, but got {function!r}.")
    if not args:
        raise TypeError(f"explain: needs the arguments of the call to {name}, but got no array.")
    try:
        function(Probe(args[0]), *args[1:], **kwargs)
    except Probed as probed:
        route, checked = probed.route, probed.checked
    if checked and state.get().mode == "raise" and not route.blocks_host:
        return Explanation(route.name, f"{route.reason}; errstate('raise') waits for it", True)
    return Explanation(route.name, route.reason, route.blocks_host)
