"""Divides a jaxpr into fused graphs and the equations that only JAX can run.

Each value is a node for as long as it can be. Once an equation of JAX's needs one that is costly,
which is to say that it comes from a product or a factorisation, a graph must store it. What is
computed from that equation belongs to the next stage, which has a graph of its own.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal
from numpy.typing import NDArray

from ...core.dtypes import ITEM_BYTES
from ...core.types import Array
from ...fusion import graph as ir
from ...fusion.backend import TracingBackend
from ...fusion.evaluate import evaluate
from ...fusion.graph import Graph, Node
from ...fusion.loops import LARGEST_MATRIX
from ...numpy import BACKEND as NUMPY
from ..arrays import default_promotion, is_traced
from ..executor import executor
from ..primitive import bind
from ..sharding import is_explicitly_sharded
from ..steps import varying
from . import indexing, linalg, primitives
from .graph_steps import Fused, evaluated
from .primitives import Rule, Untranslated, require

_DTYPES = (*ITEM_BYTES, "bool", "int32", "int64")
_JAX = Path(jax.__file__).parent

Slots = tuple[int, ...]


class Equation(NamedTuple):
    """Unlike one of JAX's, it compares equal to the same from another trace."""

    primitive: Any
    parameters: tuple[tuple[str, Any], ...]
    context: Any
    has_effects: bool

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        parameters = self.primitive.get_bind_params(dict(self.parameters))
        with self.context.manager:
            found = self.primitive.bind(*arrays, **parameters)
        return tuple(found) if self.primitive.multiple_results else (found,)


class Segment(NamedTuple):
    work: Fused | Graph | Equation  # XLA fuses a graph that is not `Fused` by itself.
    reads: Slots
    writes: Slots
    mesh_axes: frozenset[object] = frozenset()  # over which `shard_map` lets its results vary


class Translation(NamedTuple):
    """It takes the jaxpr's arguments and its constants, which fill the slots of `inputs`."""

    inputs: Slots
    segments: tuple[Segment, ...]
    outputs: Slots

    def __call__(self, *arrays: Array) -> list[Array]:
        values = dict(zip(self.inputs, arrays, strict=True))
        for work, reads, writes, mesh_axes in self.segments:
            operands = [values[slot] for slot in reads]
            if isinstance(work, Equation):
                found = work(*operands)
            else:
                found = (
                    bind(work, operands) if isinstance(work, Fused) else evaluated(work, operands)
                )
                found = [varying(y, mesh_axes) for y in found]
            values.update(zip(writes, found, strict=True))
        return [values[slot] for slot in self.outputs]


@dataclass(eq=False)
class _Value:
    kind: Any
    forms: tuple[Node, ...]  # for computing it, and for differentiating it
    stage: int = 0
    is_costly: bool = False
    slot: int | None = None  # if it lies in one


@default_promotion()
def translated(name: str, closed: Any) -> tuple[Translation, list[Array]]:
    """Also return the constants."""
    translator = _Translator()
    arguments = [translator.new(kind) for kind in closed.in_avals]
    outputs = tuple(map(translator.stored, translator.inline(closed, arguments)))
    inputs = (*range(len(arguments)), *translator.constants)
    segments = _needed([*translator.segments(name)], outputs)
    return Translation(inputs, segments, outputs), [*translator.constants.values()]


class _Translator:
    def __init__(self) -> None:
        self.constants: dict[int, Array] = {}
        self._backends = [TracingBackend(executor("cpu"), records=x) for x in (False, True)]
        self._count = self._last_effect = 0
        # Within a stage, JAX's work comes before the graphs.
        self._unfused: dict[int, list[Segment]] = defaultdict(list)
        self._results: dict[tuple[int, frozenset[object]], list[_Value]] = defaultdict(list)

    def new(self, kind: Any, stage: int = 0) -> _Value:
        """Return a value in a slot of its own."""
        self._count += 1
        return _in_slot(kind, self._count - 1, stage)

    def inline(self, called: Any, operands: Sequence[_Value]) -> list[_Value]:
        jaxpr, constants = getattr(called, "jaxpr", called), getattr(called, "consts", ())
        values = dict(zip(jaxpr.invars, operands, strict=True))
        for variable, x in zip(jaxpr.constvars, constants, strict=True):
            values[variable] = self._constant(variable.aval, x)

        def read(atom: Any) -> _Value:
            if not isinstance(atom, Literal):
                return values[atom]
            if atom.aval.shape or not _is_supported(atom.aval):
                return self._constant(atom.aval, atom.val)
            node = ir.constant(np.asarray(atom.val).item(), atom.aval.dtype.name)
            return _Value(atom.aval, (node, node))

        for equation in jaxpr.eqns:
            found = self._equation(equation, [*map(read, equation.invars)])
            values.update(zip(equation.outvars, found, strict=True))
        return [*map(read, jaxpr.outvars)]

    def stored(self, x: _Value) -> int:
        if x.slot is None:
            x.slot = self.new(x.kind).slot
            mesh_axes = x.kind.manual_axis_type.varying
            if x.is_costly:
                self._results[x.stage, mesh_axes].append(x)
            else:
                reads, graph = _graph(x.forms[1:])
                self._unfused[x.stage].append(Segment(graph, reads, (self._count - 1,), mesh_axes))
        assert x.slot is not None
        return x.slot

    def segments(self, name: str) -> Iterator[Segment]:
        for stage in sorted({*self._unfused, *(stage for stage, _ in self._results)}):
            yield from self._unfused[stage]
            for (own, mesh_axes), values in self._results.items():
                if own == stage:
                    plain, differentiable = zip(*(x.forms for x in values), strict=True)
                    roots = map(linalg.without_unused_vectors, (plain, differentiable))
                    reads, (inputs, outputs) = _graph([y for nodes in roots for y in nodes])
                    step = Fused(name, Graph(inputs, outputs[: len(plain)]), outputs[len(plain) :])
                    work = step if reads else step.graph  # A primitive needs an operand.
                    yield Segment(work, reads, tuple(map(self.stored, values)), mesh_axes)

    def _constant(self, kind: Any, x: Array) -> _Value:
        value = self.new(kind)
        self.constants[self._count - 1] = x
        return value

    def _equation(self, equation: Any, operands: Sequence[_Value]) -> Sequence[_Value]:
        for rules, parameters in self._rules(equation):
            try:
                return self._nodes(rules, parameters, equation, operands)
            except Untranslated:
                pass
        if body := _body(equation):
            return self.inline(body[0], operands[body[1] :])
        stage = max((x.stage + x.is_costly for x in operands), default=0)
        if equation.effects:
            stage = self._last_effect = max(stage, self._last_effect)
        reads = tuple(map(self.stored, operands))
        outputs = [self.new(variable.aval, stage) for variable in equation.outvars]
        parameters = tuple(equation.params.items())
        work = Equation(equation.primitive, parameters, equation.ctx, bool(equation.effects))
        self._unfused[stage].append(Segment(work, reads, tuple(map(self.stored, outputs))))
        return outputs

    def _rules(self, equation: Any) -> Iterator[tuple[Sequence[Rule], Any]]:
        """Yield a rule for each form of the results, if there is one, with its parameters."""
        name, parameters = (
            equation.primitive.name,
            {k: _plain(x) for k, x in equation.params.items()},
        )
        if name in primitives.RULES:
            yield [primitives.RULES[name]] * 2, parameters
        elif name in indexing.RULES:
            yield [partial(indexing.RULES[name], self._known)] * 2, parameters
        elif name in linalg.RULES:
            yield [partial(linalg.RULES[name], on) for on in self._backends], parameters
        elif name == "jit" and (own := _defined_in(parameters["jaxpr"], "_src/numpy/linalg.py")):
            if own in linalg.FUNCTIONS:
                yield [partial(linalg.FUNCTIONS[own], on) for on in self._backends], {}
        elif name == "custom_jvp_call":
            own = _defined_in(parameters["call_jaxpr"], "_src")
            if own in primitives.FUNCTIONS:
                yield [primitives.FUNCTIONS[own]] * 2, {}

    def _nodes(
        self, rules: Sequence[Rule], parameters: Any, equation: Any, operands: Sequence[_Value]
    ) -> list[_Value]:
        kinds = [variable.aval for variable in equation.outvars]
        require(all(map(_is_supported, (*kinds, *(x.kind for x in operands)))))
        require(_takes(rules[0], operands, parameters))
        stage = max((x.stage for x in operands), default=0)
        operands = [
            _in_slot(x.kind, self.stored(x), stage) if x.is_costly and x.stage < stage else x
            for x in operands
        ]
        forms = []
        for k, rule in enumerate(rules):
            found = rule(*(x.forms[k] for x in operands), **parameters)
            pairs = zip([found] if isinstance(found, Node) else found, kinds, strict=True)
            forms.append([ir.broadcast(ir.astype(y, x.dtype.name), x.shape) for y, x in pairs])
        is_costly = any(x.is_costly for x in operands) or any(
            x.kind == "call" for x in ir.ordered(forms[0])
        )
        return [_Value(x, (*own,), stage, is_costly) for x, *own in zip(kinds, *forms, strict=True)]

    def _known(self, node: Node) -> NDArray[Any] | None:
        if node.dtype not in ("int32", "int64") or np.prod(node.shape) > LARGEST_MATRIX**2:
            return None
        reads, graph = _graph([node])
        values = [self.constants.get(slot) for slot in reads]
        if any(x is None or is_traced(x) or x.size > LARGEST_MATRIX**2 for x in values):
            return None
        return np.asarray(evaluate(NUMPY, graph, [*map(np.asarray, values)], "cpu")[0])


def _takes(rule: Rule, operands: Sequence[object], parameters: Any) -> bool:
    """A later JAX may give a primitive other parameters."""
    try:
        inspect.signature(rule).bind(*operands, **parameters)
    except TypeError:
        return False
    return True


def _plain(parameter: Any) -> Any:
    """NumPy's integers must not get into the shapes of nodes."""
    if type(parameter) in (tuple, list):
        return tuple(map(_plain, parameter))
    return int(parameter) if isinstance(parameter, np.integer) else parameter


def _in_slot(kind: Any, slot: int, stage: int) -> _Value:
    forms = [ir.array_input(slot, kind.shape, kind.dtype.name)] * 2 if _is_supported(kind) else []
    return _Value(kind, tuple(forms), stage, slot=slot)


def _is_supported(kind: Any) -> bool:
    if type(kind) is not jax.core.ShapedArray or str(kind.dtype) not in _DTYPES:
        return False
    has_entries = all(isinstance(extent, int) and extent for extent in kind.shape)
    return has_entries and not is_explicitly_sharded(kind)


def _graph(roots: Sequence[Node]) -> tuple[Slots, Graph]:
    """Return the slots that some nodes read, and a graph that numbers its inputs from zero."""
    found = [x for x in ir.ordered(roots) if x.kind == "input"]
    inputs = {x: ir.array_input(place, x.shape, x.dtype) for place, x in enumerate(found)}
    return tuple(x.params[0] for x in found), Graph(
        (*inputs.values(),), ir.substitute(roots, inputs)
    )


def _defined_in(called: Any, path: str) -> str:
    """Return the name of the function behind a jaxpr, if it is from this part of JAX."""
    origin = called.jaxpr.debug_info
    return origin.func_name if Path(origin.func_filename or "").is_relative_to(_JAX / path) else ""


def _body(equation: Any) -> tuple[Any, int] | None:
    """Return the jaxpr that an equation only calls, and how many operands that does not take."""
    name, parameters = equation.primitive.name, equation.params
    if name == "jit":
        shardings = (*parameters["in_shardings"], *parameters["out_shardings"])
        is_placed = any(isinstance(x, jax.sharding.Sharding) for x in shardings)
        return None if is_placed else (parameters["jaxpr"], 0)
    if name == "cond" and parameters.get("branches_platforms") == (("mosaic",), None):
        return parameters["branches"][1], 1  # The other is for Pallas.
    return None


def _needed(segments: Sequence[Segment], outputs: Slots) -> tuple[Segment, ...]:
    needed, kept = {*outputs}, list[Segment]()
    for segment in reversed(segments):
        work, used = segment.work, [slot in needed for slot in segment.writes]
        if any(used) or (isinstance(work, Equation) and work.has_effects):
            needed.update(segment.reads)
            if isinstance(work, Fused):
                writes = tuple(slot for slot in segment.writes if slot in needed)
                segment = segment._replace(work=work.pruned(used), writes=writes)
            kept.append(segment)
    return tuple(reversed(kept))
