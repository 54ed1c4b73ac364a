"""What is timed: for each function its inputs, its check, and each peer's fastest spelling."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any

from ... import linalg
from . import _checks as checks
from . import _inputs as inputs
from ._inputs import Matrices

# Takes a peer's top-level module, and returns the function to call on the inputs.
Spelling = Callable[[Any], Callable[..., Any]]


@dataclass(frozen=True)
class Case:
    ours: Callable[..., Any]
    inputs: Callable[[int, int, str], tuple[Matrices, ...]]
    check: Callable[..., Matrices]
    peers: Mapping[str, Spelling]  # A peer that lacks the function is left out.
    options: Mapping[str, object] = field(default_factory=dict)  # keywords for `ours`
    # Ours and JAX's then skip the trial batches, each of which JAX would have to compile.
    quick_on_gpu: bool = False


def spelled(path: str, **options: object) -> Spelling:
    find = attrgetter(path)
    return (lambda module: partial(find(module), **options)) if options else find


def _standard(path: str, **options: object) -> dict[str, Spelling]:
    """The peers that follow NumPy's names."""
    same = dict.fromkeys(("numpy", "torch", "cupy"), spelled(path, **options))
    return {**same, "jax": spelled(f"numpy.{path}", **options)}


def _scipy(name: str, **options: object) -> dict[str, Spelling]:
    return {"scipy": spelled(f"linalg.{name}", check_finite=False, **options)}


_TABLE = (
    Case(
        linalg.inv,
        inputs.general,
        checks.inverse,
        _standard("linalg.inv")
        | _scipy("inv", assume_a="general")
        | {"torch": spelled("linalg.inv_ex")},
        quick_on_gpu=True,
    ),
    Case(
        linalg.solve,
        inputs.system,
        checks.solution,
        _standard("linalg.solve")
        | _scipy("solve", assume_a="general")
        | {"torch": spelled("linalg.solve_ex")},
        quick_on_gpu=True,
    ),
    Case(
        linalg.slogdet,
        inputs.general,
        checks.log_determinant,
        _standard("linalg.slogdet"),
        quick_on_gpu=True,
    ),
    Case(
        linalg.cholesky,
        inputs.positive_definite,
        checks.cholesky,
        _standard("linalg.cholesky")
        | _scipy("cholesky", lower=True)
        | {"torch": spelled("linalg.cholesky_ex")}
        | {"jax": spelled("numpy.linalg.cholesky", symmetrize_input=False)},
        quick_on_gpu=True,
    ),
    Case(linalg.matmul, inputs.pair, checks.product, _standard("matmul"), quick_on_gpu=True),
    Case(linalg.qr, inputs.general, checks.qr, _standard("linalg.qr") | _scipy("qr")),
    Case(
        linalg.eigh,
        inputs.positive_definite,
        checks.hermitian_eigenpairs,
        _standard("linalg.eigh")
        | _scipy("eigh", driver="evd")
        | {"jax": spelled("numpy.linalg.eigh", symmetrize_input=False)},
    ),
    Case(
        linalg.eigvalsh,
        inputs.positive_definite,
        checks.hermitian_eigenvalues,
        _standard("linalg.eigvalsh")
        | _scipy("eigvalsh")
        | {"jax": spelled("numpy.linalg.eigvalsh", symmetrize_input=False)},
    ),
    Case(
        linalg.svd,
        inputs.general,
        checks.svd,
        _standard("linalg.svd", full_matrices=False) | _scipy("svd", full_matrices=False),
        options={"full_matrices": False},
    ),
    Case(
        linalg.pinv,
        inputs.general,
        checks.pseudo_inverse,
        _standard("linalg.pinv") | _scipy("pinv"),
    ),
    Case(linalg.eig, inputs.general, checks.eigenpairs, _standard("linalg.eig") | _scipy("eig")),
)

CASES = {case.ours.__name__: case for case in _TABLE}
