"""What happens when a matrix fails."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np

from .backend import Backend
from .errors import LinAlgError, failure_message, not_finite
from .operation import Operation
from .plan.planner import Plan
from .thread_variable import ThreadVariable
from .types import Array, Outcome

Mode = Literal["auto", "nan", "raise", "defer"]

_CODES_KEPT = 32  # calls of one kind whose codes wait on the device before they are merged


class _Numbering(NamedTuple):
    """Where the items of a call stand in a list."""

    places: tuple[int, ...] = ()
    is_stacked: bool = False  # along the first batch axis. Otherwise the call is one item's.

    def of(self, index: Sequence[int]) -> tuple[int, ...]:
        return (self.places[index[0]], *index[1:]) if self.is_stacked else (*self.places, *index)


_numbering = ThreadVariable("xla_linalg_numbering", _Numbering())


def numbering(places: tuple[int, ...], is_stacked: bool) -> AbstractContextManager[None]:
    """Report each failed matrix by its item's place, and then its own batch index."""
    return _numbering.set_to(_Numbering(places, is_stacked))


@dataclass
class _Tally:
    """The failures of deferred calls to one function, with one shape, on one stream."""

    backend: Backend
    operation: Operation
    plan: Plan
    numbering: _Numbering
    codes: list[Array] = field(default_factory=list)
    merged: Array | None = None  # the greatest code so far at each batch index
    count: Array = 0

    def add(self, codes: Array) -> None:
        self.codes.append(codes)
        if len(self.codes) == _CODES_KEPT:
            self._merge()

    def _merge(self) -> None:
        xp = self.backend.xp
        with self.backend.scope(self.plan.device):
            stacked = xp.stack(self.codes)
            self.count = self.count + xp.sum(xp.astype(stacked != 0, xp.int32))
            worst = xp.max(stacked, axis=0)
            self.merged = worst if self.merged is None else xp.maximum(self.merged, worst)
        self.codes.clear()

    def settle(self) -> int:
        """Return the number of failures. The device must be idle."""
        if self.codes:
            self._merge()
        return int(self.count)


class _State(NamedTuple):
    mode: Mode
    tallies: dict[Hashable, _Tally]
    # Under "auto" it does not, since the loss may have masked the matrix that fails.
    reports_in_backward: bool = False


_AUTO = _State("auto", {})
_RAISE_FORWARD = _State("raise", {})
state = ThreadVariable("xla_linalg_errstate", _AUTO)
# Each tells a library that caches its traces whether failures are now reported.
trace_keys: list[Callable[[bool], AbstractContextManager[object]]] = []


def errstate(mode: Mode) -> AbstractContextManager[None]:
    """Choose what a failed matrix does, within a `with` block and for this thread.

    A matrix fails if it has an exactly zero pivot, is not positive definite, does not converge,
    or holds NaN or inf, as far as the function cares. Its neighbours are never affected.

    Parameters
    ----------
    mode : {"auto", "nan", "raise", "defer"}
        "nan" fills that matrix's results with NaN. "raise" raises `LinAlgError`, which on a GPU
        waits for the result. "defer" gives NaN, and raises when the block is left, after one wait.
        "auto", the default, is "nan" on a GPU and for non-finite input, and otherwise "raise".

    Examples
    --------
    >>> with xla_linalg.errstate("nan"):
    ...     linalg.inv(np.array([[[2.0]], [[0.0]]])).ravel()
    array([0.5, nan])
    """
    if mode not in get_args(Mode):
        raise ValueError(f"errstate: mode must be one of {get_args(Mode)}, but got {mode!r}.")
    return _entered(mode)


@contextmanager
def _entered(mode: Mode) -> Iterator[None]:
    entered = _State(mode, {}, reports := mode in ("raise", "defer"))
    with ExitStack() as contexts:
        for key in trace_keys if reports != state.get().reports_in_backward else ():
            contexts.enter_context(key(reports))
        contexts.enter_context(state.set_to(entered))
        yield
    _raise_deferred(list(entered.tallies.values()))


def was_chosen() -> bool:
    """Say whether the caller is within an `errstate`, even one of "auto"."""
    return state.get() is not _AUTO


def raising_forward() -> AbstractContextManager[None]:
    """Act as "raise", but leave the backward pass as under "auto"."""
    return state.set_to(_RAISE_FORWARD)


def run_checked(
    backend: Backend,
    operation: Operation,
    plan: Plan,
    arrays: Sequence[Array],
    with_codes: bool = False,
) -> Outcome:
    """Run a call under the current mode. Its failures are reported as those of `operation`."""
    if plan.reports or not operation.can_fail:
        return plan.run(arrays, with_codes)
    mode, tallies, _ = state.get()
    if mode == "nan" or (mode == "auto" and not plan.on_host):
        return plan.run(arrays, with_codes)
    if not plan.on_host and backend.is_capturing(plan.device):
        raise RuntimeError(
            f"{operation.name}: errstate({mode!r}) waits for the device, which a graph capture "
            "forbids. Use 'nan', or a function ending in _ex."
        )
    outcome = _, codes = plan.run(arrays, True)
    if codes is None:
        return outcome
    if mode == "defer":
        stream, numbers = backend.stream_getter(plan.device)(), _numbering.get()
        key = (backend, operation, plan.device, stream, codes.shape, plan.columns, numbers)
        tallies.setdefault(key, _Tally(backend, operation, plan, numbers)).add(codes)
        return outcome
    if mode == "auto":
        if backend.in_backward_pass():  # A checkpoint repeats calls outside their `errstate`.
            return outcome
        codes = backend.xp.where(codes == not_finite(plan.columns), 0, codes)
    if backend.xp.any(codes != 0):
        raise _error(backend, operation, plan, codes)
    return outcome


def _error(
    backend: Backend, operation: Operation, plan: Plan, codes: Array, postscript: str = ""
) -> LinAlgError:
    codes = backend.to_numpy(codes)
    indices = [tuple(index) for index in np.argwhere(codes).tolist()]
    first = int(codes[indices[0]])
    indices = [*map(_numbering.get().of, indices)]
    message = failure_message(operation.name, operation.bad_pivot, plan.columns, first, indices)
    return backend.error_type(message + postscript, indices)


def _raise_deferred(tallies: Sequence[_Tally]) -> None:
    for backend, device in {(tally.backend, tally.plan.device) for tally in tallies}:
        backend.synchronize(device)
    counts = [tally.settle() for tally in tallies]
    if failed := [tally for tally, count in zip(tallies, counts, strict=True) if count]:
        first = failed[0]
        names = ", ".join(dict.fromkeys(tally.operation.name for tally in failed))
        postscript = f" Failures in this errstate('defer') block: {sum(counts)}, in {names}."
        with _numbering.set_to(first.numbering):
            raise _error(first.backend, first.operation, first.plan, first.merged, postscript)
