"""Serves the standard's functions in a namespace of array-api-compat, or of a vendored copy."""

import sys
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from .. import linalg
from ._serving import NotCovered, Ours
from ._signs import HAVE_FREE_SIGNS
from ._target import Target

LIBRARIES = ("numpy", "torch", "cupy")
_ROOTS = {"sklearn": ("sklearn.externals",), "scipy": ("scipy._external", "scipy._lib")}
# The standard's other functions are elementwise work and sums, at which we are no faster.
_STANDARD = (
    *("cholesky", "det", "eigh", "eigvalsh", "inv", "matrix_norm", "matrix_power", "matrix_rank"),
    *("pinv", "qr", "slogdet", "solve", "svd", "svdvals"),
)
# Under an older standard, code may rely on NumPy's real result for a real spectrum.
_SINCE_2025 = ("eig", "eigvals")


def target(namespace: ModuleType) -> Target:
    package, *_, library = namespace.__name__.split(".")
    if library == "torch":
        from ._torch._tensors import TorchTarget

        served: Target = TorchTarget()
    else:
        served = Target(library, sys.modules[library].ndarray)
    served.signs_lone_matrices = package == "scipy" or library == "torch"
    served.calls_another = True
    for name in _STANDARD + _SINCE_2025 * (namespace.__array_api_version__ >= "2025.12"):
        signs = name if name in HAVE_FREE_SIGNS else ""
        if signs and package == "sklearn":
            served.serves(namespace.linalg, name)(_with_the_librarys_signs)
        else:
            served.serves(namespace.linalg, name, signs=signs)(partial(_translation, name))
    for owner in (namespace, namespace.linalg):
        served.serves(owner, "matmul", product=True)(partial(_translation, "matmul"))
    return served


def _translation(name: str, ours: Ours, /, *args: Any, **kwargs: Any) -> Any:
    return ours(getattr(linalg, name), *args, **kwargs)


def _with_the_librarys_signs(ours: Ours, /, *args: Any, **kwargs: Any) -> Any:
    """Seeded estimators sample along these vectors. It costs nothing: they pass no batches."""
    raise NotCovered("scikit-learn keeps the library's signs")


def vendored_package(target: str) -> str:
    for root in _ROOTS[target]:
        package = f"{root}.array_api_compat"
        if all(map(find_spec, (root, package, f"{package}.numpy", f"{package}.numpy.linalg"))):
            return package
    raise RuntimeError(
        f"accelerate: {target} {sys.modules[target].__version__} has no array-api-compat under "
        f"{' or '.join(_ROOTS[target])}, so we do not know how to serve it. Leave this target out, "
        "or install another version."
    )
