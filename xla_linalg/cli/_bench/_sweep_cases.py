"""What `bench --sweep` times: the bench's cases and a few more, each also with its gradient."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ... import linalg
from . import _inputs as inputs
from ._cases import CASES, Case, Spelling, scipy_peer, spelled, standard_peers
from ._grid import ON_SCHUR_FORMS

_SUBSCRIPTS = "bij,bkj->bik"
# The results that a backward pass starts from, where that is not the first alone.
_DIFFERENTIATED = {
    **dict.fromkeys(("qr", "eigh", "eig", "eigh_generalized", "polar"), (0, 1)),
    **dict.fromkeys(
        ("geqrf", "matrix_rank", "nearest_rotation", *ON_SCHUR_FORMS), ()
    ),  # The peer has none.
    **dict.fromkeys(("qr_pivoted", "ldl_factor", "ldl_solve", "solve_tridiagonal"), ()),
    "lu": (1, 2),
    "slogdet": (1,),
    "inv_slogdet": (0, 2),
    "svd": (0, 1, 2),
}


def _with_peers(name: str, maker: Any, **peers: Spelling) -> Case:
    return Case(getattr(linalg, name), maker, None, peers)


def _standard(name: str, maker: Any = inputs.general, **peers: Spelling) -> Case:
    return _with_peers(name, maker, **standard_peers(f"linalg.{name}") | peers)


def _written(maker: Any, call: Callable[..., Any]) -> Case:
    """`call` takes a namespace that has the function, and then the inputs."""
    peers = dict.fromkeys(("numpy", "torch", "cupy"), lambda module: partial(call, module))
    return Case(partial(call, linalg), maker, None, peers)


def _fifth_power(on: Any, x: Any) -> Any:
    return (on if on is linalg else on.linalg).matrix_power(x, 5)


def _others() -> dict[str, Case]:
    """Those that the plain bench does not time."""
    of_one_matrix = "det vector_norm matrix_norm norm svdvals eigvals cond matrix_rank diagonal"
    return {
        **{name: _standard(name) for name in of_one_matrix.split()},
        "vecdot": _standard("vecdot", inputs.pair),
        "cross": _standard("cross", inputs.vectors_of_three),
        "trace": _standard("trace", torch=lambda torch: lambda x: x.diagonal(0, -2, -1).sum(-1)),
        "lu_factor": _with_peers(
            "lu_factor",
            inputs.general,
            **scipy_peer("lu_factor"),
            torch=spelled("linalg.lu_factor_ex"),
        ),
        "cholesky_inverse": _with_peers(
            "cholesky_inverse", inputs.cholesky_factor, torch=spelled("cholesky_inverse")
        ),
        "orgqr": _with_peers("orgqr", inputs.reflectors, torch=spelled("orgqr")),
        "ormqr": _with_peers("ormqr", inputs.reflectors_and_matrix, torch=spelled("ormqr")),
        "outer": _written(inputs.vectors, lambda on, x, y: on.outer(x, y)),
        "einsum": _written(inputs.pair, lambda on, x, y: on.einsum(_SUBSCRIPTS, x, y)),
        "tensordot": _written(inputs.stack_and_matrix, lambda on, x, y: on.tensordot(x, y)),
        "matrix_power": _written(inputs.unit_radius, _fifth_power),
        "multi_dot": Case(
            lambda *arrays: linalg.multi_dot(arrays),
            inputs.sylvester,
            None,
            dict.fromkeys(("numpy", "torch", "cupy"), lambda module: lambda x, y, z: x @ y @ z),
        ),
    }


def _forward() -> dict[str, Case]:
    cases: dict[str, Case] = {}
    for case in CASES.values():
        cases.setdefault(case.ours.__name__, replace(case, differentiated=()))
    return cases | _others()


def _with_gradients() -> Iterator[tuple[str, Case]]:
    for name, case in _forward().items():
        yield name, case
        if places := _DIFFERENTIATED.get(name, (0,)):
            yield f"{name}+grad", replace(case, differentiated=places)


SWEEP_CASES = dict(_with_gradients())
