"""Runs a function on stand-ins, and turns what it did into something that can be called.

The first run has stand-ins for the arguments alone. If the function also reads other arrays, what
it computed from them is a constant of that graph. So it runs again, on copies of its surroundings
in which those arrays are stand-ins too.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

from ..core.errstate import errstate, run_checked, state
from ..core.types import Shape
from .arrays import TraceError, collecting_errors, leaves
from .copies import Copies
from .graph import Graph
from .guard import Fetch
from .long_batch import LongBatch, compiles, long_batch
from .program import Program
from .reach import Reach
from .recording import Recording, Spelling
from .references import Found
from .results import Results
from .scalars import Scalar
from .watching import watching

_MOST_RUNS = 8  # A run that fails may still show more code, and so more to replace.

Call = Callable[[Sequence[Any]], Any]  # from the values of a graph's inputs to a function's result


class Trace:
    """One run of a function. The graph's last outputs are the failure codes of its `checks`."""

    def __init__(self, on: Recording, results: Results) -> None:
        self.backend, self.device, self.records = on.target, on.device, on.records
        self.checks, self.build = [*dict.fromkeys(on.checks)], results.build
        self.getters, self.replaced = results.getters, on.replaced
        outputs = (*results.nodes, *(check.codes for check in self.checks))
        self.graph = Graph(tuple(x.node for x in on.inputs), outputs)
        self.long: LongBatch | None = None  # if kernels are to be planned for that instead

    def program(self) -> Program:
        graph, stretch = self.long or (self.graph, None)
        return Program(self.backend, graph, self.device, stretch)

    @cached_property
    def run(self) -> Callable[..., Sequence[Any]]:
        if not self.records:
            return self.program()
        from ..torch.fused import Differentiable

        graph, stretch = self.long or (self.graph, None)
        return Differentiable(graph, self.device, stretch)

    def __call__(self, values: Sequence[Any]) -> Any:
        return self._checked(values, self.run(*values))

    def _checked(self, values: Sequence[Any], outputs: Sequence[Any]) -> Any:
        for place, (operation, plan, mode, _) in enumerate(self.checks, -len(self.checks)):
            if self.device != "cpu" or outputs[place].any():
                with errstate(mode) if mode else nullcontext():
                    run_checked(self.backend, operation, plan, [outputs[place]])
        return self.build(values, outputs)

    def bind(self, values: Sequence[Any]) -> Call:
        """Return a quicker way to call it on arrays that have the signature of these."""
        if not hasattr(self.run, "bind"):
            return self
        run, build = self.run.bind(values), self._checked if self.checks else self.build
        return lambda values: build(values, run(values, False)[0])


class Tracing(NamedTuple):
    """What came of tracing a call."""

    call: Call  # right for this call, whatever the rest says
    values: Sequence[Any]
    arrays: Sequence[Any] = ()  # all that the function can reach
    fetch: Fetch | None = None  # if it may serve later calls
    fetch_any: Fetch | None = None  # the same, but it does not look at the arrays' shapes or dtypes
    obstacle: str = ""  # why no trace of this function can serve later calls, if so
    changed_state: bool = False


class _Run(NamedTuple):
    call: Call
    values: Sequence[Any] = ()
    variables: Sequence[str] = ()
    captured: Sequence[Any] = ()
    fixed: Sequence[tuple[str, Any]] = ()
    floats: Sequence[Found] = ()  # those that may have any value
    again: Callable[[Mapping[str, Shape]], "_Run"] | None = None  # with other shapes, by variable


def traced(
    function: Callable[..., Any], args: Any, kwargs: Any, spelling: Spelling, is_repeat: bool
) -> Tracing:
    """If it `is_repeat` for these shapes, the floats outside the arguments may be what changes."""
    with closing(Reach(function, args, kwargs)) as reach:
        floats = [x for x in reach.floats if x.is_argument]
        try:
            return _traced(reach, spelling, floats, is_repeat)
        except Exception:
            if not floats or not _is_unchanged(reach):
                raise
    # Some code needs true floats.
    with closing(Reach(function, args, kwargs)) as reach:
        return _traced(reach, spelling, [], False)


def _traced(reach: Reach, spelling: Spelling, floats: Sequence[Found], is_repeat: bool) -> Tracing:
    try:
        first = _run(reach, spelling, floats, None)
    except Exception:
        if not _is_unchanged(reach) or not (best := _run_after_failure(reach, spelling, floats)):
            raise
        return _finished(reach, best)
    if reach.tests_types and reach.target:  # Only a run on copies gets the right answers.
        if _is_unchanged(reach) and (best := _run_on_copies(reach, spelling, floats)):
            return _finished(reach, best)
        raise TraceError("it asks for the exact class of an array. Use isinstance.")
    if not _is_unchanged(reach):
        _require_no_leftovers(reach)
        return Tracing(first.call, first.values, changed_state=True)
    if reach.obstacle or reach.target is None:
        return Tracing(first.call, first.values, obstacle=reach.obstacle)
    if is_repeat and len(reach.floats) > len(floats):
        with suppress(Exception):
            if best := _run_on_copies(reach, spelling, reach.floats):
                return _finished(reach, best)
    obstacle = "it reads an array that is not an argument, by a path that cannot be followed"
    # With stand-ins for its libraries, fewer arrays and floats become constants of the graph.
    if reach.has_outside_arrays or (reach.members and (first.captured or first.fixed)):
        try:
            if best := _run_on_copies(reach, spelling, floats):
                return _finished(reach, best)
        except Exception as error:
            obstacle = f"with stand-ins for the arrays that are not arguments, {error}"
    if reach.has_outside_arrays:
        return Tracing(first.call, first.values, obstacle=obstacle)
    return _finished(reach, first)


def _finished(reach: Reach, run: _Run) -> Tracing:
    assert reach.target
    guard, arrays = reach.guard, [x.value for x in reach.arrays]
    tracing = Tracing(run.call, run.values, arrays, obstacle=reach.obstacle)
    if any(getattr(x, "requires_grad", False) for x in run.captured):
        return tracing._replace(obstacle="it makes or finds a tensor that needs a gradient")
    # What is computed during the capture of a CUDA graph has no values until that runs.
    if reach.obstacle or (run.captured and reach.target.is_capturing(reach.device)):
        return tracing
    guard.require(f"{guard.constant(state.get)}().mode == {state.get().mode!r}")
    if reach.target.name == "torch":
        for ask in (reach.target.xp.is_grad_enabled, reach.target.xp.get_default_dtype):
            guard.require(f"{guard.constant(ask)}() is {guard.constant(ask())}")
    for variable, value in run.fixed:
        guard.require_value(variable, value)
    if reach.tests_identity:
        identities = ", ".join(f"id({x.variable})" for x in reach.arrays)
        guard.require(f"len({{{identities}}}) == {len(arrays)}")
    floats = {x.variable for x in run.floats}
    tracing = tracing._replace(
        fetch=guard.compile(run.variables, floats),
        fetch_any=guard.compile(run.variables, floats | {x.variable for x in reach.arrays}),
    )
    if isinstance(run.call, Trace) and compiles(reach.target, reach.device):
        with suppress(NotImplementedError):  # A step has no derivative.
            run.call.long = _with_long_batch(reach, run, run.call)
    return tracing


def _with_long_batch(reach: Reach, run: _Run, trace: Trace) -> LongBatch | None:
    passed = {x.variable for x in reach.arrays if x.is_argument}
    arguments = {k for k, variable in enumerate(run.variables) if variable in passed}
    wanted = [k for k, x in enumerate(run.values) if getattr(x, "requires_grad", False)]

    def traced_with(shapes: Mapping[int, Shape]) -> Graph | None:
        assert run.again
        graph = None
        with suppress(Exception):  # The function need not accept them.
            other = run.again({run.variables[k]: shape for k, shape in shapes.items()}).call
            graph = other.graph if isinstance(other, Trace) else None
        if _is_unchanged(reach):
            return graph
        run.again({})  # It has stored something of its shapes, which must be the true ones.
        return None

    return long_batch(trace.backend, trace.graph, arguments, wanted * trace.records, traced_with)


def _run_after_failure(reach: Reach, spelling: Spelling, floats: Sequence[Found]) -> _Run | None:
    """Arrays of literal numbers stay real if they can, since known indices become slices."""
    try:
        return _run_on_copies(reach, spelling, floats)
    except Exception:  # It may write into one.
        with suppress(Exception):
            if _is_unchanged(reach) and (run := _run_on_copies(reach, spelling, floats, True)):
                return run
        raise


def _run_on_copies(
    reach: Reach, spelling: Spelling, floats: Sequence[Found], traces_literals: bool = False
) -> _Run | None:
    """Return None if some array could not be replaced."""
    for runs_left in reversed(range(_MOST_RUNS if reach.target else 0)):
        size, checks = len(reach.history), list[Reach]()
        try:
            run = _run(reach, spelling, floats, checks, traces_literals)
        except Exception:
            if len(reach.history) == size or not runs_left:
                raise
            continue
        (check,) = checks
        if not (_is_unchanged(check) and _is_unchanged(reach)):
            raise TraceError("it changes an object that it did not make. Return the new value.")
        if not check.arrays:
            unreplaced = {id(x.value) for x in check.floats}
            return run._replace(floats=[x for x in run.floats if id(x.value) not in unreplaced])
        if len(reach.history) == size:
            break
    return None


def _run(
    reach: Reach,
    spelling: Spelling,
    floats: Sequence[Found],
    checks: list[Reach] | None,
    traces_literals: bool = False,
    shapes: Mapping[str, Shape] | None = None,
) -> _Run:
    """With `checks`, replace more than the arguments, and append the reach of the copies.

    With `shapes` for some arrays it repeats an earlier run, and adds nothing to any reach.
    """
    roots, floats = (reach.function, reach.args, reach.kwargs), [*floats]
    if reach.target is None:
        returned = _watched([(reach, {})], *(x.value for x in roots))
        return _Run(lambda values: returned)

    def chosen(found: Sequence[Found]) -> list[Found]:
        return [x for x in found if x.is_argument or checks is not None]

    on = Recording(reach.target, reach.device, reach.arrays[0].value, reach.guard, spelling)
    on.traces_literals = traces_literals
    made: dict[Found, Any] = {
        x: on.argument(x.value, x.variable, (shapes or {}).get(x.variable))
        for x in chosen(reach.arrays)
    }
    made |= {x: Scalar(x.value, x.variable, on) for x in floats}
    made |= {x: own for x in chosen(reach.members) if (own := spelling.replacement(on, x.value))}
    copies = Copies(roots, made, arguments_only=checks is None)
    function, args, kwargs = map(copies.of, roots)
    watchers, passed = [(reach, copies.originals)], [*leaves((args, kwargs))]
    if shapes is not None:
        watchers.clear()
    elif checks is not None:
        checks.append(Reach(function, args, kwargs, (reach.target, reach.device)))
        watchers.append((checks[0], {}))
    try:
        results = Results(on, [*made.values()], _watched(watchers, function, args, kwargs))
    finally:
        on.is_finished = True
    if [*map(id, passed)] != [*map(id, leaves((args, kwargs)))]:
        raise TraceError("it changes a list or a dict that it is passed. Return a new one.")
    values, variables = [x.value for x in on.inputs], [x.variable for x in on.inputs]
    trace = Trace(on, results)
    on.inputs.clear()  # A recording is part of cycles, and so would keep the arrays alive.
    again = partial(_run, reach, spelling, floats, checks, traces_literals)
    return _Run(trace, values, variables, on.captured, [*on.fixed.items()], floats, again)


def _watched(watchers: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    with collecting_errors(), watching(watchers):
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
