"""Lets unmodified code on other libraries use our routines."""

import atexit
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Self

from . import _standard, _switches
from ._imports import after_import
from ._tally import Tally
from ._target import Target

# For each target, the modules that it covers once they are imported, and ours that serve them.
TARGETS: dict[str, dict[str, str]] = {
    "sklearn": _standard.namespaces("sklearn"),
    "scipy": _standard.namespaces("scipy"),
    "numpy": {"numpy": "._numpy"},
    "scipy.linalg": {"scipy.linalg": "._scipy_linalg"},
    "torch": {"torch": "._torch"},
    "cupy": {"cupy": "._cupy"},
    "jax": {"jax": "._jax"},
    "array_api_compat": _standard.namespaces("array_api_compat"),
}
_VENDORING = ("sklearn", "scipy")
_lock = threading.RLock()  # Switching on and off changes what all threads see.


class Acceleration:
    """What `accelerate` returns. Leaving it as a context manager restores.

    Attributes
    ----------
    calls : collections.Counter
        The calls that we served, by the name of our function. One that ran again in the library,
        or went straight to it, does not count.
    declined : collections.Counter
        Those others, by the name of the library's function and the reason.
    """

    def __init__(self, tally: Tally, undo: ExitStack) -> None:
        self.calls = tally.calls
        self._tally = tally
        self._undo = undo
        # This also keeps it alive: collecting a handle that the caller dropped would restore it.
        atexit.register(self.restore)

    @property
    def declined(self) -> Counter[tuple[str, str]]:
        for update in self._tally.sources:
            update()
        return Counter(self._tally.declined)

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
        "numpy" and "cupy" cover that library's `linalg`, `matmul` and `einsum`, "scipy.linalg" its
        batched calls, and "array_api_compat" the calls through its namespaces, in all threads.
        "jax" covers `jax.numpy.linalg` in all threads. It clears JAX's caches, now and at the end.

    Examples
    --------
    >>> import torch
    >>> with xla_linalg.accelerate("torch") as served:
    ...     many = torch.linalg.inv(torch.eye(3).repeat(100_000, 1, 1))
    ...     one = torch.linalg.inv(torch.eye(3))
    >>> served.calls, served.declined
    (Counter({'inv': 1}), Counter({('inv', 'no batch axes'): 1}))
    """
    return start(installed(targets), Tally())


def start(targets: Sequence[str], tally: Tally) -> Acceleration:
    if "torch" in targets:
        import_module("torch")  # It covers this thread, which need not be the one to import it.
    with _lock, ExitStack() as undo:
        if "sklearn" in targets or "scipy" in targets:
            undo.enter_context(_switches.scipy_array_api("sklearn" in targets))
        for target in targets:
            if target in _VENDORING:
                _standard.require_vendored(target)
            undo.enter_context(_serving(target, tally))
        if "sklearn" in targets:
            undo.enter_context(_switches.sklearn_dispatch())
        return Acceleration(tally, undo.pop_all())


def start_with_imports(tally: Tally) -> Acceleration:
    """Cover each target once the program imports it, and switch no library to another mode."""
    undo = ExitStack()
    for target in TARGETS:
        undo.enter_context(_serving(target, tally))
    return Acceleration(tally, undo)


@contextmanager
def _serving(target: str, tally: Tally) -> Iterator[None]:
    modules = TARGETS[target]
    with ExitStack() as undo:

        def serve(module: ModuleType) -> None:
            undo.enter_context(_target(modules[module.__name__], module).serving(tally))
            tally.targets[target] = None

        for name in modules:
            # Importing torch or CuPy for a program that may not use them would take seconds.
            undo.enter_context(after_import(name, serve))
        yield


@cache
def _target(ours: str, module: ModuleType) -> Target:
    target: Target = import_module(ours, __package__).target(module)
    return target


def installed(targets: Sequence[str]) -> list[str]:
    for target in targets:
        if target not in TARGETS:
            raise ValueError(
                f"accelerate: a target must be one of {(*TARGETS,)}, but got {target!r}."
            )
        if not find_spec(target):
            raise ModuleNotFoundError(f"accelerate: {target} is not installed.", name=target)
    chosen = list(dict.fromkeys(targets or filter(find_spec, _VENDORING)))
    if not chosen:
        raise ModuleNotFoundError(
            'accelerate: neither scikit-learn nor SciPy is installed. For torch, pass "torch".'
        )
    return chosen
