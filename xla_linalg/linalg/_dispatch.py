"""Hands a public call to its backend."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.errstate import run_checked
from xla_linalg_backends.core.operation import Operation
from xla_linalg_backends.core.types import Array, Options
from xla_linalg_backends.fusion.arrays import recording_of
from xla_linalg_backends.registry import common_library, known_backend, torch_is_compiling

if TYPE_CHECKING:
    from xla_linalg_backends.dask.delegate import DaskDelegate
    from xla_linalg_backends.fusion.recording import Delegate


class Probe(NamedTuple):
    """Wraps a call's argument, to stop the call once its operation is known."""

    array: Array


class Probed(Exception):
    """Carries out of a probed call what it would have run."""

    def __init__(
        self, operation: Operation, operands: Sequence[Array], options: Options, checked: bool
    ) -> None:
        self.operation, self.operands, self.options = operation, operands, options
        self.arrays = [x.array if isinstance(x, Probe) else x for x in operands]
        self.checked = checked  # `errstate` may make the call wait


class ResultWithInfo(NamedTuple):
    result: Array
    info: Array


def call(operation: Operation, arrays: Sequence[Array], options: Options = ()) -> Sequence[Array]:
    """Return an operation's outputs, with failures handled as `errstate` says."""
    if torch_is_compiling():
        return _call_in_graph(operation, arrays, options, True)
    backend = known_backend(arrays)
    if backend is None:
        library = _library(operation, arrays, options, operation.can_fail)
        if not isinstance(library, Backend):
            return library.call(operation, arrays, options)
        backend = library
    plan = backend.plan(operation, arrays, options, operation.name)
    if plan.reports or not operation.can_fail:
        return plan.run(arrays, False)[0]
    return run_checked(backend, operation, plan, arrays)[0]


def call_ex(operation: Operation, arrays: Sequence[Array], options: Options = ()) -> ResultWithInfo:
    """Return an operation's one output and its failure codes."""
    if torch_is_compiling():
        return ResultWithInfo(*_call_in_graph(operation, arrays, options, False))
    backend = known_backend(arrays)
    if backend is None:
        library = _library(operation, arrays, options, False)
        if not isinstance(library, Backend):
            return ResultWithInfo(*library.call_ex(operation, arrays, options))
        backend = library
    plan = backend.plan(operation, arrays, options, "")
    (result,), codes = plan.run(arrays, True)
    if codes is None:
        codes = backend.xp.zeros(plan.batch, dtype=backend.xp.int32, device=result.device)
    return ResultWithInfo(result, codes)


def _call_in_graph(
    operation: Operation, arrays: Sequence[Array], options: Options, checked: bool
) -> Sequence[Array]:
    from xla_linalg_backends.torch import compiling

    outputs: Sequence[Array] = (
        compiling.call(operation.key, arrays, options, checked)
        if compiling.are_tensors(arrays)
        else compiling.outside_the_graph(call if checked else call_ex, operation, arrays, options)
    )
    return outputs


def _library(
    operation: Operation, arrays: Sequence[Array], options: Options, checked: bool
) -> "Backend | DaskDelegate | Delegate":
    if recording := recording_of(arrays):
        delegate: Delegate = recording.delegate
        return delegate
    if any(isinstance(x, Probe) for x in arrays):
        raise Probed(operation, arrays, options, checked)
    return common_library(operation.name, arrays)
