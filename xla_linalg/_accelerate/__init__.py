"""Lets unmodified scikit-learn, SciPy and torch code use our routines."""

import atexit
import threading
from collections import Counter
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Self

from . import _switches, _vendored

TARGETS = ("sklearn", "scipy", "torch")
_lock = threading.RLock()  # Switching on and off changes what all threads see.


class Acceleration:
    """What `accelerate` returns. Leaving it as a context manager restores.

    Attributes
    ----------
    calls : collections.Counter
        The calls that we served, by the name of our function. One that ran again in the library,
        or went straight to it, does not count.
    """

    def __init__(self, calls: Counter[str], undo: ExitStack) -> None:
        self.calls = calls
        self._undo = undo
        # This also keeps it alive: collecting a handle that the caller dropped would restore it.
        atexit.register(self.restore)

    def restore(self) -> None:
        """Undo this `accelerate`. Any others stay in force, and a second call does nothing."""
        with _lock:
            self._undo.close()
        atexit.unregister(self.restore)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.restore()


def accelerate(*targets: str) -> Acceleration:
    """Serve other libraries' linear algebra, from now until the handle is restored.

    A call with a failed or singular matrix runs again in the library, so that the caller gets the
    exception that it expects. Within an `errstate`, that mode applies instead.

    SciPy cannot be switched back: once imported under "sklearn" or "scipy", it stays in Array API
    mode for the rest of the process, and refuses masked arrays.

    Parameters
    ----------
    *targets : str
        "sklearn" and "scipy" cover what those libraries compute through the Array API, in all
        threads. They are the default, where installed. Call this before either is imported, or set
        SCIPY_ARRAY_API=1. "torch" covers `torch.linalg` and small batched products in this thread.

    Examples
    --------
    >>> import torch
    >>> with xla_linalg.accelerate("torch") as served:
    ...     torch.linalg.inv(2 * torch.eye(1))
    tensor([[0.5000]])
    >>> served.calls
    Counter({'inv': 1})
    """
    chosen = _installed(targets)
    calls: Counter[str] = Counter()
    with _lock, ExitStack() as undo:
        if "sklearn" in chosen or "scipy" in chosen:
            undo.enter_context(_switches.scipy_array_api("sklearn" in chosen))
        for target in chosen:
            if target == "torch":
                from ._torch import serving_torch

                undo.enter_context(serving_torch(calls))
            else:
                undo.enter_context(_vendored.serving(target, calls))
        if "sklearn" in chosen:
            undo.enter_context(_switches.sklearn_dispatch())
        return Acceleration(calls, undo.pop_all())


def _installed(targets: tuple[str, ...]) -> list[str]:
    for target in targets:
        if target not in TARGETS:
            raise ValueError(f"accelerate: a target must be one of {TARGETS}, but got {target!r}.")
        if not find_spec(target):
            raise ModuleNotFoundError(f"accelerate: {target} is not installed.", name=target)
    chosen = list(dict.fromkeys(targets or filter(find_spec, TARGETS[:2])))
    if not chosen:
        raise ModuleNotFoundError(
            'accelerate: neither scikit-learn nor SciPy is installed. For torch, pass "torch".'
        )
    return chosen
