"""Finds the backend of an argument, importing its adapter when it is first needed."""

import sys
from collections.abc import Sequence
from importlib import import_module

from .core.backend import Backend

# The array classes of each library. Its adapter is the sibling package of the same name.
_ARRAY_CLASSES = {"numpy": ("ndarray", "generic"), "torch": ("Tensor",), "cupy": ("ndarray",)}

by_type: dict[type, Backend] = {}


def torch_is_compiling() -> bool:
    """Say whether torch.compile is reading the caller's code, in place of running it."""
    return "torch.compiler" in sys.modules and sys.modules["torch.compiler"].is_dynamo_compiling()


def find(kind: type) -> Backend | None:
    if kind not in by_type:
        for library, names in _ARRAY_CLASSES.items():
            module = sys.modules.get(library)
            if module and issubclass(kind, tuple(getattr(module, name) for name in names)):
                by_type[kind] = import_module(f"{__package__}.{library}").BACKEND
    return by_type.get(kind)


def common_backend(function: str, arrays: Sequence[object]) -> Backend:
    backends = []
    for x in arrays:
        kind = type(x)
        backend = find(kind)
        if backend is None:
            name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
            advice = (
                "Make this sparse array dense." if "sparse" in name else "Convert it with asarray."
            )
            raise TypeError(
                f"{function}: needs a NumPy, torch or CuPy array, but got {name}. {advice}"
            )
        backends.append(backend)
    names = dict.fromkeys(backend.name for backend in backends)
    if len(names) > 1:
        raise TypeError(f"{function}: needs arrays of one library, but got {' and '.join(names)}.")
    return backends[0]
