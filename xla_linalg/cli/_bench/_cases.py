"""What is timed: for each function its inputs, its check, and each peer's fastest spelling."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import numpy as np

from ... import linalg
from . import _by_hand as by_hand
from . import _checks as checks
from . import _inputs as inputs
from ._inputs import Matrices

# Takes a peer's top-level module, and returns the function to call on the inputs.
Spelling = Callable[[Any], Callable[..., Any]]


@dataclass(frozen=True)
class Case:
    ours: Callable[..., Any]
    inputs: Callable[[int, int, str], tuple[Matrices, ...]]
    check: Any  # a function of _checks.py, or None if only the sweep times the case
    peers: Mapping[str, Spelling]  # A peer that lacks the function is left out.
    options: Mapping[str, object] = field(default_factory=dict)  # keywords for `ours`
    # Ours and JAX's then skip the trial batches, each of which JAX would have to compile.
    quick_on_gpu: bool = False
    # The places of the results that a backward pass starts from, if the case has one.
    differentiated: tuple[int, ...] = ()
    suffix: str = ""  # tells it from another case of the same function
    rows_per_column: int = 1  # of the first input

    @property
    def function(self) -> Callable[..., Any]:
        return partial(self.ours, **self.options) if self.options else self.ours

    @property
    def name(self) -> str:
        return self.ours.__name__ + "+grad" * bool(self.differentiated) + self.suffix


def spelled(path: str, **options: object) -> Spelling:
    find = attrgetter(path)
    return (lambda module: partial(find(module), **options)) if options else find


def standard_peers(path: str, **options: object) -> dict[str, Spelling]:
    """The peers that follow NumPy's names."""
    same = dict.fromkeys(("numpy", "torch", "cupy"), spelled(path, **options))
    return {**same, "jax": spelled(f"numpy.{path}", **options)}


def scipy_peer(name: str, **options: object) -> dict[str, Spelling]:
    return {"scipy": spelled(f"linalg.{name}", check_finite=False, **options)}


def _through(path: str, function: Callable[..., Any]) -> Spelling:
    """Call `function` with what the peer has at this path, and then the inputs."""
    return lambda module: partial(function, attrgetter(path)(module))


def _cupy_triangular(cupy: Any) -> Callable[..., Any]:
    return partial(import_module("cupyx.scipy.linalg").solve_triangular, lower=True)


def _cupy_cholesky_solve(cupy: Any) -> Callable[..., Any]:
    solve = _cupy_triangular(cupy)
    return lambda b, factor: solve(factor, solve(factor, b), trans="C")


def _written(function: Callable[..., Any], *arguments: object) -> dict[str, Spelling]:
    """The peers lack the function, so this is what their users write in its place."""
    return dict.fromkeys(("numpy", "torch"), lambda module: partial(function, module, *arguments))


def _in_scipy_style(function: Callable[..., Any]) -> dict[str, Spelling]:
    return {"scipy": _through("linalg", function), "jax": _through("scipy.linalg", function)}


def _of_hermitian(ours: Callable[..., Any], function: Callable[[Any, Any], Any]) -> Case:
    check = checks.of_eigenvalues(partial(function, np))
    return Case(ours, inputs.positive_definite, check, _written(by_hand.of_eigenvalues, function))


def _on_the_host(function: Callable[..., Any]) -> Spelling:
    return lambda torch: partial(by_hand.on_the_host, torch, function)


def _only_in_scipy(ours: Callable[..., Any], maker: Any, check: Any, **options: object) -> Case:
    """A user of torch goes by way of SciPy too."""
    call = partial(by_hand.quietly_in_scipy, ours.__name__, **options)
    return Case(ours, maker, check, {"scipy": lambda scipy: call, "torch": _on_the_host(call)})


_direct = partial(Case, quick_on_gpu=True)  # for a method with a fixed number of steps
_TABLE = (
    _direct(
        linalg.inv,
        inputs.general,
        checks.inverse,
        standard_peers("linalg.inv")
        | scipy_peer("inv", assume_a="general")
        | {"torch": spelled("linalg.inv_ex")},
    ),
    _direct(
        linalg.solve,
        inputs.system,
        checks.solution,
        standard_peers("linalg.solve")
        | scipy_peer("solve", assume_a="general")
        | {"torch": spelled("linalg.solve_ex")},
    ),
    _direct(
        linalg.slogdet, inputs.general, checks.log_determinant, standard_peers("linalg.slogdet")
    ),
    _direct(
        linalg.cholesky,
        inputs.positive_definite,
        checks.cholesky,
        standard_peers("linalg.cholesky")
        | scipy_peer("cholesky", lower=True)
        | {"torch": spelled("linalg.cholesky_ex")}
        | {"jax": spelled("numpy.linalg.cholesky", symmetrize_input=False)},
    ),
    _direct(linalg.matmul, inputs.pair, checks.product, standard_peers("matmul")),
    _direct(linalg.qr, inputs.general, checks.qr, standard_peers("linalg.qr") | scipy_peer("qr")),
    _direct(
        linalg.geqrf,
        inputs.general,
        checks.packed_qr,
        dict.fromkeys(("numpy", "cupy"), _through("linalg", by_hand.geqrf))
        | {"torch": spelled("geqrf"), "jax": _through("numpy.linalg", by_hand.geqrf)},
    ),
    _direct(
        linalg.solve_triangular,
        inputs.triangular_system,
        checks.solution,
        scipy_peer("solve_triangular", lower=True)
        | {"torch": spelled("linalg.solve_triangular", upper=False), "cupy": _cupy_triangular}
        | {"jax": spelled("lax.linalg.triangular_solve", left_side=True, lower=True)},
        options={"upper": False},
    ),
    _direct(
        linalg.lu_solve,
        inputs.lu_system,
        checks.lu_solution,
        {"torch": spelled("linalg.lu_solve")} | _in_scipy_style(by_hand.lu_solve),
    ),
    _direct(
        linalg.cholesky_solve,
        inputs.cholesky_system,
        checks.cholesky_solution,
        {"torch": spelled("cholesky_solve"), "cupy": _cupy_cholesky_solve}
        | _in_scipy_style(by_hand.cholesky_solve),
    ),
    _direct(
        linalg.lu,
        inputs.general,
        checks.lu,
        scipy_peer("lu") | {"torch": spelled("linalg.lu"), "jax": spelled("scipy.linalg.lu")},
    ),
    _direct(
        linalg.qr_pivoted,
        inputs.general,
        checks.pivoted_qr,
        scipy_peer("qr", pivoting=True)
        | {"torch": _on_the_host(partial(by_hand.quietly_in_scipy, "qr", pivoting=True))},
    ),
    _direct(
        linalg.ldl_factor,
        inputs.indefinite,
        checks.ldl,
        scipy_peer("ldl") | {"torch": lambda torch: partial(by_hand.ldl_factor, torch)},
    ),
    _direct(
        linalg.ldl_solve,
        inputs.ldl_system,
        checks.ldl_solution,
        {"torch": lambda torch: partial(by_hand.ldl_solve, torch)},
    ),
    _direct(
        linalg.cholesky_update,
        inputs.triangular_system,
        checks.updated_cholesky,
        _written(by_hand.cholesky_update),
    ),
    _direct(
        linalg.solve_tridiagonal,
        inputs.tridiagonal_system,
        checks.tridiagonal_solution,
        {
            "scipy": lambda scipy: by_hand.solve_banded,
            "torch": _on_the_host(by_hand.solve_banded),
            "jax": lambda jax: partial(by_hand.tridiagonal_solve, jax),
        },
    ),
    Case(
        linalg.eigh,
        inputs.positive_definite,
        checks.hermitian_eigenpairs,
        standard_peers("linalg.eigh")
        | scipy_peer("eigh", driver="evd")
        | {"jax": spelled("numpy.linalg.eigh", symmetrize_input=False)},
    ),
    Case(
        linalg.eigvalsh,
        inputs.positive_definite,
        checks.hermitian_eigenvalues,
        standard_peers("linalg.eigvalsh")
        | scipy_peer("eigvalsh")
        | {"jax": spelled("numpy.linalg.eigvalsh", symmetrize_input=False)},
    ),
    Case(
        linalg.svd,
        inputs.general,
        checks.svd,
        standard_peers("linalg.svd", full_matrices=False) | scipy_peer("svd", full_matrices=False),
        options={"full_matrices": False},
    ),
    Case(
        linalg.pinv,
        inputs.general,
        checks.pseudo_inverse,
        standard_peers("linalg.pinv") | scipy_peer("pinv"),
    ),
    Case(
        linalg.eig,
        inputs.general,
        checks.eigenpairs,
        standard_peers("linalg.eig") | scipy_peer("eig"),
    ),
    Case(
        linalg.eig,
        inputs.general,
        checks.eigenpairs,
        {"torch": _on_the_host(np.linalg.eig)},
        suffix="+host",
    ),
    _direct(
        linalg.lstsq,
        inputs.overdetermined,
        checks.least_squares,
        {
            "torch": spelled("linalg.lstsq"),
            "jax": lambda jax: jax.vmap(jax.numpy.linalg.lstsq),
        },
        rows_per_column=inputs.ROWS_PER_UNKNOWN,
    ),
    Case(
        linalg.eigh_generalized,
        inputs.pencil,
        checks.generalized_eigenpairs,
        _written(by_hand.eigh_generalized) | scipy_peer("eigh"),
    ),
    Case(
        linalg.eigvalsh_generalized,
        inputs.pencil,
        checks.generalized_eigenvalues,
        _written(by_hand.eigvalsh_generalized) | scipy_peer("eigvalsh"),
    ),
    Case(linalg.polar, inputs.general, checks.polar, _written(by_hand.polar)),
    Case(
        linalg.nearest_rotation, inputs.general, checks.rotation, _written(by_hand.nearest_rotation)
    ),
    _of_hermitian(linalg.sqrtmh, lambda xp, w: xp.sqrt(w)),
    _of_hermitian(linalg.logmh, lambda xp, w: xp.log(w)),
    _of_hermitian(linalg.expmh, lambda xp, w: xp.exp(w)),
    replace(_of_hermitian(linalg.powmh, lambda xp, w: w**-0.25), options={"p": -0.25}),
    _direct(
        linalg.matrix_exp,
        inputs.unit_radius,
        checks.exponential,
        {"torch": spelled("linalg.matrix_exp"), "scipy": spelled("linalg.expm")},
    ),
    _only_in_scipy(linalg.schur, inputs.general, checks.schur, output="complex"),
    _only_in_scipy(linalg.sqrtm, inputs.around_identity, checks.root),
    _only_in_scipy(linalg.logm, inputs.around_identity, checks.logarithm),
    _only_in_scipy(linalg.solve_sylvester, inputs.sylvester, checks.sylvester),
    _only_in_scipy(linalg.solve_continuous_lyapunov, inputs.lyapunov, checks.lyapunov),
    _only_in_scipy(linalg.solve_discrete_lyapunov, inputs.stein, checks.discrete_lyapunov),
    _direct(
        linalg.inv_slogdet,
        inputs.positive_definite,
        checks.inverse_with_gradient,
        {
            "torch": _through("linalg", lambda its, x: (its.inv_ex(x)[0], *its.slogdet(x))),
            "jax": _through("numpy.linalg", lambda its, x: (its.inv(x), *its.slogdet(x))),
        },
        differentiated=(0, 2),
    ),
    _direct(
        linalg.solve,
        inputs.positive_definite_system,
        checks.solution_with_gradients,
        {
            "torch": lambda torch: lambda a, b: torch.linalg.solve_ex(a, b)[0],
            "jax": spelled("numpy.linalg.solve"),
        },
        differentiated=(0,),
    ),
    Case(
        linalg.eigvalsh,
        inputs.positive_definite,
        checks.eigenvalues_with_gradient,
        {
            "torch": spelled("linalg.eigvalsh"),
            "jax": spelled("numpy.linalg.eigvalsh", symmetrize_input=False),
        },
        differentiated=(0,),
    ),
)

CASES = {case.name: case for case in _TABLE}
