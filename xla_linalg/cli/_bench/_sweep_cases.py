"""What `bench --sweep` times: the bench's cases and a few more, each also with its gradient."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from ... import linalg
from . import _inputs as inputs
from ._cases import CASES, Spelling, scipy_peer, spelled, standard_peers
from ._inputs import Matrices


class SweepCase(NamedTuple):
    ours: Callable[..., Any]
    inputs: Callable[[int, int, str], tuple[Matrices, ...]]
    peers: Mapping[str, Spelling]
    differentiated: tuple[int, ...] = ()  # as in `Case`


_STANDARD = ("det", "vector_norm", "matrix_norm", "svdvals", "eigvals")
# The results that a backward pass starts from, where that is not the first alone.
_DIFFERENTIATED = {
    **dict.fromkeys(("qr", "eigh", "eig", "eigh_generalized", "polar"), (0, 1)),
    **dict.fromkeys(("geqrf", "nearest_rotation"), ()),  # The peer has no derivative.
    "slogdet": (1,),
    "inv_slogdet": (0, 2),
    "svd": (0, 1, 2),
}


def _forward() -> dict[str, SweepCase]:
    cases: dict[str, SweepCase] = {}
    for case in CASES.values():
        ours = partial(case.ours, **case.options) if case.options else case.ours
        cases.setdefault(case.ours.__name__, SweepCase(ours, case.inputs, case.peers))
    for name in _STANDARD:
        peers = standard_peers(f"linalg.{name}")
        cases[name] = SweepCase(getattr(linalg, name), inputs.general, peers)
    peers = scipy_peer("lu_factor") | {"torch": spelled("linalg.lu_factor_ex")}
    return cases | {"lu_factor": SweepCase(linalg.lu_factor, inputs.general, peers)}


def _with_gradients() -> Iterator[tuple[str, SweepCase]]:
    for name, case in _forward().items():
        yield name, case
        if places := _DIFFERENTIATED.get(name, (0,)):
            yield f"{name}+grad", case._replace(differentiated=places)


SWEEP_CASES = dict(_with_gradients())
