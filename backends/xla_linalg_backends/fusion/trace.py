"""Runs a function on stand-ins, and turns what it did into something that can be called.

The first run has stand-ins for the arguments alone. If the function also reads other arrays, what
it computed from them is a constant of that graph. So it runs again, on copies of its surroundings
in which those arrays are stand-ins too.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple

from ..core.errstate import errstate, run_checked, state
from ..core.thread_variable import ThreadVariable
from .arrays import TraceError, leaves
from .copies import Copies
from .graph import Graph, names
from .guard import Fetch
from .program import Program
from .reach import Found, Reach, watching
from .recording import Recording, Spelling
from .results import Results
from .scalars import Scalar

is_tracing = ThreadVariable("xla_linalg_is_tracing", False)

_MOST_RUNS = 8  # A run that fails may still show more code, and so more to replace.
_TYPE_TESTS = names("isinstance is_tensor")


class Trace:
    """One run of a function. The graph's last outputs are the failure codes of its `checks`."""

    def __init__(self, on: Recording, results: Results) -> None:
        self.backend, self.device, self.records = on.target, on.device, on.records
        self.checks, self.build = [*dict.fromkeys(on.checks)], results.build
        outputs = (*results.nodes, *(check.codes for check in self.checks))
        self.graph = Graph(tuple(x.node for x in on.inputs), outputs)

    @cached_property
    def run(self) -> Callable[..., Sequence[Any]]:
        if not self.records:
            return Program(self.backend, self.graph, self.device)
        from ..torch.fused import Differentiable, by_ordinary_calls

        has_kernels = hasattr(self.backend.kernels(self.device), "launcher")
        return (Differentiable if has_kernels else by_ordinary_calls)(self.graph, self.device)

    def __call__(self, values: Sequence[Any]) -> Any:
        outputs = self.run(*values)
        for place, (operation, plan, mode, _) in enumerate(self.checks, -len(self.checks)):
            with errstate(mode) if mode else nullcontext():
                run_checked(self.backend, operation, plan, [outputs[place]])
        return self.build(values, outputs)


class Tracing(NamedTuple):
    """What came of tracing a call."""

    trace: Callable[[Sequence[Any]], Any]  # right for this call, whatever the rest says
    values: Sequence[Any]
    fetch: Fetch | None = None  # if it may serve later calls
    obstacle: str = ""  # why no trace of this function can, if so
    changed_state: bool = False


class _Run(NamedTuple):
    trace: Callable[[Sequence[Any]], Any]
    values: Sequence[Any] = ()
    variables: Sequence[str] = ()
    captured: Sequence[Any] = ()


def traced(reach: Callable[[], Reach], spelling: Spelling) -> Tracing:
    """`reach` starts from the function and its arguments."""
    first = reach()
    try:
        return _traced(first, spelling, True)
    except Exception:
        if not first.floats or not _is_unchanged(first):
            raise
    return _traced(reach(), spelling, False)  # Some code takes only true floats.


def _traced(reach: Reach, spelling: Spelling, varies_floats: bool) -> Tracing:
    first = error = None
    try:
        first = _run(reach, spelling, varies_floats, None)
    except Exception as raised:
        error = raised
    if not _is_unchanged(reach):
        _require_no_leftovers(reach)
        if first is None:
            raise error or AssertionError
        return Tracing(first.trace, first.values, changed_state=True)
    best, obstacle = None if reach.has_outside_arrays else first, ""
    if not (best and not best.captured and reach.names.isdisjoint(_TYPE_TESTS)):
        try:
            best = _run_on_copies(reach, spelling, varies_floats) or best
        except Exception as raised:
            error, obstacle = raised, f"of an array that is not an argument: {raised}"
    if (run := best or first) is None:
        raise error or AssertionError
    if best is None and reach.target:
        obstacle = obstacle or "it reads an array that is not an argument, by a path we cannot copy"
    elif any(getattr(x, "requires_grad", False) for x in run.captured):
        obstacle = "it finds a tensor that needs a gradient, by a path that cannot be checked"
    else:
        obstacle = ""
    # What was computed during a graph's capture has no values until the graph runs.
    is_void = run.captured and reach.target and reach.target.is_capturing(reach.device)
    if (obstacle := reach.obstacle or obstacle) or is_void:
        return Tracing(run.trace, run.values, obstacle=obstacle)
    _require_same_modes(reach)
    return Tracing(run.trace, run.values, reach.guard.compile(run.variables))


def _run_on_copies(reach: Reach, spelling: Spelling, varies_floats: bool) -> _Run | None:
    """Return None if some array was not replaced, or there is nothing to replace."""
    for runs_left in reversed(range(_MOST_RUNS)):
        if reach.target is None or not (reach.has_outside_arrays or reach.modules):
            break
        size, checks = len(reach.history), list[Reach]()
        try:
            run = _run(reach, spelling, varies_floats, checks)
        except Exception:
            if len(reach.history) == size or not runs_left:
                raise
            continue
        if not (_is_unchanged(checks[0]) and _is_unchanged(reach)):
            raise TraceError("it changes an object that it did not make. Return the new value.")
        if not checks[0].arrays:
            return run
        if len(reach.history) == size:
            break
    return None


def _run(reach: Reach, spelling: Spelling, varies_floats: bool, checks: list[Reach] | None) -> _Run:
    """With `checks`, replace all that is known, and append the reach of what then ran."""
    roots = reach.function, reach.args, reach.kwargs
    if reach.target is None:
        returned = _watched([(reach, {})], *(x.value for x in roots))
        return _Run(lambda values: returned)
    on = Recording(reach.target, reach.device, reach.arrays[0].value, reach.guard, spelling)
    replacements = _replacements(reach, on, varies_floats, arguments_only=checks is None)
    copies = Copies(roots, replacements, arguments_only=checks is None)
    function, args, kwargs = map(copies.of, roots)
    watchers, passed = [(reach, copies.originals)], [*leaves((args, kwargs))]
    if checks is not None:
        checks.append(Reach(function, args, kwargs, (reach.target, reach.device)))
        watchers.append((checks[0], {}))
    try:
        results = Results(on, [*replacements.values()], _watched(watchers, function, args, kwargs))
    finally:
        on.is_finished = True
    if [*map(id, passed)] != [*map(id, leaves((args, kwargs)))]:
        raise TraceError("it changes a list or a dict that it is passed. Return a new one.")
    values, variables = [x.value for x in on.inputs], [x.variable for x in on.inputs]
    return _Run(Trace(on, results), values, variables, on.captured)


def _replacements(
    reach: Reach, on: Recording, varies_floats: bool, arguments_only: bool
) -> dict[Found, Any]:
    def chosen(found: Sequence[Found]) -> list[Found]:
        return [x for x in found if x.is_argument or not arguments_only]

    made: dict[Found, Any] = {x: on.argument(x.value, x.variable) for x in chosen(reach.arrays)}
    for x in chosen(reach.modules):
        if module := on.spelling.module(on, x.value):
            made[x] = module
    for x in reach.floats:
        if varies_floats:
            made[x] = Scalar(x.value, x.variable, on)
        else:
            reach.guard.require_value(x.variable, x.value)
    return made


def _watched(watchers: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    with is_tracing.set_to(True), watching(watchers):
        return function(*args, **kwargs)


def _is_unchanged(reach: Reach) -> bool:
    return reach.guard.compile()(reach.args.value, reach.kwargs.value) is not None


def _require_no_leftovers(reach: Reach) -> None:
    now = Reach(reach.function.value, reach.args.value, reach.kwargs.value)
    for code, scope in reach.history:
        now.start(code, scope)
    if now.has_stand_ins:
        raise TraceError(
            "it stores a traced value in an object that it did not make, which now holds a "
            "stand-in. Return the value, and store it outside the fused function."
        )


def _require_same_modes(reach: Reach) -> None:
    guard = reach.guard
    guard.require(f"{guard.constant(state.get)}().mode == {state.get().mode!r}")
    if reach.target and reach.target.name == "torch":
        for ask in (reach.target.xp.is_grad_enabled, reach.target.xp.get_default_dtype):
            guard.require(f"{guard.constant(ask)}() is {guard.constant(ask())}")
