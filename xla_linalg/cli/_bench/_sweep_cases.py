"""What `bench --sweep` times: the bench's cases and a few more, each also with its gradient."""

from collections.abc import Iterator
from dataclasses import replace

from ... import linalg
from . import _inputs as inputs
from ._cases import CASES, Case, scipy_peer, spelled, standard_peers
from ._grid import ON_SCHUR_FORMS

_STANDARD = ("det", "vector_norm", "matrix_norm", "svdvals", "eigvals")
# The results that a backward pass starts from, where that is not the first alone.
_DIFFERENTIATED = {
    **dict.fromkeys(("qr", "eigh", "eig", "eigh_generalized", "polar"), (0, 1)),
    **dict.fromkeys(("geqrf", "nearest_rotation", *ON_SCHUR_FORMS), ()),  # The peer has none.
    **dict.fromkeys(("qr_pivoted", "ldl_factor", "ldl_solve", "solve_tridiagonal"), ()),
    "lu": (1, 2),
    "slogdet": (1,),
    "inv_slogdet": (0, 2),
    "svd": (0, 1, 2),
}


def _forward() -> dict[str, Case]:
    others = {name: standard_peers(f"linalg.{name}") for name in _STANDARD}
    others["lu_factor"] = scipy_peer("lu_factor") | {"torch": spelled("linalg.lu_factor_ex")}
    cases: dict[str, Case] = {}
    for case in CASES.values():
        cases.setdefault(case.ours.__name__, replace(case, differentiated=()))
    for name, peers in others.items():
        cases[name] = Case(getattr(linalg, name), inputs.general, None, peers)
    return cases


def _with_gradients() -> Iterator[tuple[str, Case]]:
    for name, case in _forward().items():
        yield name, case
        if places := _DIFFERENTIATED.get(name, (0,)):
            yield f"{name}+grad", replace(case, differentiated=places)


SWEEP_CASES = dict(_with_gradients())
