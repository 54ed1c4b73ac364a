"""Serves the standard's functions in a namespace of array-api-compat, or of a vendored copy."""

import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from .. import linalg
from ._cupy import as_cupy_would
from ._numpy import as_numpy_would
from ._serving import Ours, require
from ._target import Target

_ROOTS = {"sklearn": ("sklearn.externals",), "scipy": ("scipy._external", "scipy._lib")}
# The standard's other functions are elementwise work and sums, at which we are no faster.
_STANDARD = (
    *("cholesky", "det", "eigh", "eigvalsh", "inv", "matrix_norm", "matrix_power", "matrix_rank"),
    *("pinv", "qr", "slogdet", "solve", "svd", "svdvals"),
)
# Under an older standard, code may rely on NumPy's real result for a real spectrum.
_SINCE_2025 = ("eig", "eigvals")
_KEYWORDS = {"full_matrices", "keepdims", "mode", "ord", "rtol", "upper"}
_RESULT_TYPES = {"eig": "Eig", "eigh": "Eigh", "qr": "QR", "slogdet": "Slogdet", "svd": "SVD"}
_RUN: dict[str, Callable[..., Any]] = {
    "numpy": as_numpy_would,
    "torch": Ours.__call__,
    "cupy": as_cupy_would,
}


def target(namespace: ModuleType) -> Target:
    library = namespace.__name__.rpartition(".")[2]
    if library == "torch":
        from ._tensors import TorchTarget

        served: Target = TorchTarget()
    else:
        served = Target(library, sys.modules[library].ndarray)
    served.calls_another = True
    translation = partial(_translation, namespace, library)
    for name in _STANDARD + _SINCE_2025 * (namespace.__array_api_version__ >= "2025.12"):
        served.serves(namespace.linalg, name)(partial(translation, name))
    for owner in (namespace, namespace.linalg):
        served.serves(owner, "matmul")(partial(translation, "matmul"))
    served.serves(namespace, "einsum")(_einsum)
    return served


def _translation(
    namespace: ModuleType, library: str, name: str, ours: Ours, /, *args: Any, **kwargs: Any
) -> Any:
    require(args and kwargs.keys() <= _KEYWORDS)
    require(name != "matrix_power" or args[-1] != 1)  # The library may return its argument.
    if name == "cholesky" and library != "torch" and kwargs.get("upper"):
        args = tuple(x.mT.conj() for x in args)  # For these two it reads the lower triangle.
    result = _RUN[library](ours, getattr(linalg, name), *args, **kwargs)
    if name not in _RESULT_TYPES:
        return result
    if library == "torch":
        return getattr(sys.modules["torch"].return_types, f"linalg_{name}")(result)
    result_type = getattr(namespace.linalg, f"{_RESULT_TYPES[name]}Result", None)
    return result_type(*result) if result_type else tuple(result)


def _einsum(ours: Ours, subscripts: str, /, *operands: Any) -> Any:
    require(len(operands) > 1, "one operand")  # Its result may be a view, which callers write to.
    return ours(linalg.einsum, subscripts, *operands)


def namespaces(target: str) -> dict[str, str]:
    """Return the modules that it may have, as `TARGETS` lists them."""
    packages = [f"{root}.array_api_compat" for root in _ROOTS.get(target, ())] or [target]
    return {f"{package}.{library}": "._standard" for package in packages for library in _RUN}


def require_vendored(target: str) -> None:
    for root in _ROOTS[target]:
        package = f"{root}.array_api_compat"
        if all(map(find_spec, (root, package, f"{package}.numpy", f"{package}.numpy.linalg"))):
            return
    raise RuntimeError(
        f"accelerate: {target} {sys.modules[target].__version__} has no array-api-compat under "
        f"{' or '.join(_ROOTS[target])}, so we do not know how to serve it. Leave this target out, "
        "or install another version."
    )
