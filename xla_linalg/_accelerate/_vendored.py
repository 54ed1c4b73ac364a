"""Puts a proxy in place of `linalg` in the array-api-compat that a library vendors.

Replacing the whole namespace would break scikit-learn and SciPy, which recognise it by name.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial, wraps
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from xla_linalg_backends import registry
from xla_linalg_backends.core import reentrancy

from .. import linalg
from ._imports import after_import
from ._serving import Ours, served
from ._sharing import Counters, Shared

_ROOTS = {"sklearn": ("sklearn.externals",), "scipy": ("scipy._external", "scipy._lib")}
_LIBRARIES = ("numpy", "torch", "cupy")
_STANDARD = (
    *("cholesky", "cross", "det", "diagonal", "eigh", "eigvalsh", "inv", "matmul", "matrix_norm"),
    *("matrix_power", "matrix_rank", "matrix_transpose", "outer", "pinv", "qr", "slogdet", "solve"),
    *("svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm"),
)
# Under an older standard, code may rely on NumPy's real result for a real spectrum.
_SINCE_2025 = ("eig", "eigvals")


class _Proxy(ModuleType):
    """Serves the standard's functions, and passes every other name to the original."""

    def __init__(self, target: str, namespace: ModuleType, counters: Counters) -> None:
        original = self._original = namespace.linalg
        super().__init__(original.__name__)
        names = _STANDARD + _SINCE_2025 * (namespace.__array_api_version__ >= "2025.12")
        for name in names:
            setattr(self, name, _serving_function(target, name, getattr(original, name), counters))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __dir__(self) -> list[str]:
        return dir(self._original)


def _serving_function(
    target: str, name: str, original: Callable[..., Any], counters: Counters
) -> Any:
    def translation(ours: Ours, /, *args: Any, **kwargs: Any) -> Any:
        return ours(getattr(linalg, name), *args, **kwargs)

    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        if registry.torch_is_compiling() or not counters or reentrancy.is_guarded():
            return original(*args, **kwargs)
        with reentrancy.guard():  # The "torch" target must not serve it again.
            return served(target, translation, original, args, kwargs, counters)

    return function


@contextmanager
def serving(target: str, calls: Counter[str]) -> Iterator[None]:
    counters, patched = _patch_of(target)
    with patched(), counters.including(calls):
        yield


@cache
def _patch_of(target: str) -> tuple[Counters, Shared]:
    counters = Counters()
    return counters, Shared(partial(_patched, target, counters))


@contextmanager
def _patched(target: str, counters: Counters) -> Iterator[None]:
    package = _vendored_package(target)
    with ExitStack() as undo:

        def patch(namespace: ModuleType) -> None:
            undo.callback(setattr, namespace, "linalg", namespace.linalg)
            namespace.linalg = _Proxy(target, namespace, counters)  # type: ignore[attr-defined]

        for library in _LIBRARIES:
            # Importing torch or CuPy for a program that may not use them would take seconds.
            undo.enter_context(after_import(f"{package}.{library}", patch))
        yield


def _vendored_package(target: str) -> str:
    for root in _ROOTS[target]:
        package = f"{root}.array_api_compat"
        if all(map(find_spec, (root, package, f"{package}.numpy", f"{package}.numpy.linalg"))):
            return package
    raise RuntimeError(
        f"accelerate: {target} {sys.modules[target].__version__} has no array-api-compat under "
        f"{' or '.join(_ROOTS[target])}, so we do not know how to serve it. Leave this target out, "
        "or install another version."
    )
