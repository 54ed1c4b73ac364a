"""Writes traces as the steps of a program: loops, calls and guards."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...core.dtypes import real_of
from ...core.fallback.sums import LONGEST_RUNNING_SUM
from ...core.types import Array, Layout
from ...fusion import graph as ir
from ...fusion.evaluate import evaluate_node
from ...fusion.graph import Node
from ...fusion.simplification import simplified, value_of
from ...numpy import BACKEND as NUMPY
from .. import tuning
from . import loops
from .assembly import CALL, EXIT, GUARD, MAP, WHOLE, Step, assembled
from .job import Job
from .loops import Loop
from .speculation import Branch, Trace, Unsupported
from .views import AT_ADDRESS, DTYPES, IN_SCRATCH, Buffer, View, dense, of_input

FINISHED, DECLINED = -2, -1  # `State` of native/lapack/program.hpp
_CONNECTIVES = ir.names("bitwise_and bitwise_or logical_and logical_or")


class Steps:
    """A tree of traces: that of a guard which fails goes on from all that has been computed.

    A branch whose trace is None declines the matrix. Those that have not been traced are `missing`.
    `code` is valid as long as this object lives, since it points to constants and jobs.
    """

    def __init__(
        self,
        traces: Mapping[Branch, Trace | None],
        cores: Sequence[Layout],
        job_for: Callable[[Node, list[Layout]], Job],
    ) -> None:
        self.traces, self._cores, self._job_for = traces, cores, job_for
        self._steps: list[Step] = []
        self._kept: list[object] = []
        self._views: dict[Node, View] = {}
        self._known: dict[Node, Array] = {}  # what needs no input, such as a mask or an index
        self._results: dict[Node, Sequence[View]] = {}
        self._copies: dict[View, View] = {}
        self.missing: list[Branch] = []
        self._write(frozenset(), set())
        self.code = assembled(self._steps, self._kept)

    def _write(self, branch: Branch, passed: set[Node]) -> None:
        trace, steps = self.traces.get(branch), self._steps
        if not trace:
            self.missing.append(branch)
            state = DECLINED if branch in self.traces else len(self.missing)
            return steps.append(Step(EXIT, (), state=state))
        outputs = [y for y in trace.outputs if y is not None]
        roots, own = ir.rewrite([*trace.tests, *outputs], simplified), len(steps)
        for test, simple in zip(trace.tests, roots, strict=False):
            self._compute(simple)
            if test.kind != "call" and test not in passed:
                steps.append(Step(GUARD, [self._view(simple)]))
                start, known = len(steps), ({**self._views}, {**self._results}, {**self._copies})
                self._write(branch | {test}, {*passed})
                self._views, self._results, self._copies = known
                own = len(steps) if len(steps) > start + 1 else own
                passed.add(test)
        for place, y in enumerate(roots[len(trace.tests) :], len(self._cores)):
            self._compute(y)
            self._deliver(self._view(y), place, own)
        return steps.append(Step(EXIT, (), state=FINISHED))

    def _compute(self, root: Node) -> None:
        for node in ir.ordered([root]):
            if node.kind == "call" and node not in self._results:
                self._results[node] = self._call(node)
            elif node.kind == "call" or node in self._views or node in self._known:
                pass
            elif self._can_fold(node):
                with NUMPY.scope("cpu"):
                    operands = [self._known[x] for x in node.operands]
                    self._known[node] = np.asarray(evaluate_node(NUMPY, node, operands, "cpu"))
            else:
                self._views[node] = self._value(node)

    def _can_fold(self, node: Node) -> bool:
        is_small = math.prod(node.shape) <= tuning.MOST_FOLDED_ENTRIES
        is_known = node.kind != "input" and all(x in self._known for x in node.operands)
        return is_known and is_small and node.dtype in DTYPES

    def _view(self, node: Node) -> View:
        if node not in self._views:
            x = self._known[node]
            distinct = x[(*(slice(None if stride else 1) for stride in x.strides), ...)]
            self._views[node] = self._constant(distinct, node.dtype).broadcast(node.shape)
        return self._views[node]

    def _value(self, node: Node) -> View:
        if node.dtype not in DTYPES:
            raise Unsupported(f"no step computes in {node.dtype}")
        if node.kind == "result":
            return self._results[node.operands[0]][int(node.params[0])]
        operands = [*map(self._view, node.operands)]
        match node.kind, operands:
            case "input", _:
                return of_input(node.params[0], self._cores[node.params[0]])
            case "arange", _:
                return self._constant(range(*node.shape), node.dtype)
            case "broadcast", [x]:
                return x.broadcast(node.shape)
            case "permute", [x]:
                return x.permuted(*node.params)
            case "slice", [x]:
                return x.sliced(*node.params)
            case "reshape", [x]:
                return x.reshaped(node.shape) or self._copied(x).reshaped(node.shape) or x
            case "elementwise", _:
                return self._elementwise(node, operands)
            case "concat", _:
                return self._joined(node, operands)
            case "reduce", [x] if node.name == "argmax":
                return self._place_of_largest(node)
            case "reduce", [x] if node.name in ir.COMBINED_BY:
                return self._reduced(node, x)
            case "take", [x, indices] if not node.name:
                (axis,), x = node.params, self._unconjugated(x)
                loop = self._along("take", x, x.shape[axis], x.strides[axis])
                return self._map(
                    loop, dense(node.shape, x.dtype), x.sliced(axis, range(1)), indices
                )
        raise Unsupported(f"no step computes {node}")

    # Steps

    def _map(self, loop: Loop, y: View, *operands: View) -> View:
        if 0 not in y.shape:
            self._steps.append(Step(MAP, [*(x.broadcast(y.shape) for x in operands), y], loop))
        return y

    def _call(self, node: Node) -> Sequence[View]:
        operands = [*map(self._view, node.operands)]
        job = self._job_for(node, [x.layout() for x in operands])
        results = [dense(y.shape, y.dtype) for y in ir.results(node)]
        self._kept.append(job)
        self._steps.append(Step(CALL, [*operands, *results], Loop(0, ctypes.addressof(job))))
        return results

    def _constant(self, value: object, dtype: str) -> View:
        with np.errstate(over="ignore"):
            self._kept.append(array := np.array(value, dtype, order="C"))
        return dense(array.shape, dtype)._replace(buffer=Buffer(0, AT_ADDRESS, array.ctypes.data))

    def _along(self, name: str, x: View, extent: int, stride: int) -> Loop:
        """Return a loop that takes an `Axis` as its data."""
        axis = self._constant([extent, stride], "int64")
        return loops.move(name, x.item_bytes)._replace(data=axis.buffer.start)

    # Copies

    def _copy(self, x: View, y: View) -> View:
        if x.conjugated:
            return self._map(loops.of_numpy("conj", x.dtype, x.dtype), y, x)
        return self._map(loops.move("copy", x.item_bytes), y, x)

    def _copied(self, x: View) -> View:
        """Return the values in C order."""
        if x not in self._copies:
            y = self._copies[x] = dense(x.shape, x.dtype)
            if not _is_transposed(x):
                return self._copy(x, y)
            (rows, _), (_, stride) = x.spans
            loop = self._along("transpose", x, rows, stride)
            self._steps.append(Step(WHOLE, [x, y], loop))
            if x.conjugated:
                self._copy(y._replace(conjugated=True), y)
        return self._copies[x]

    def _unconjugated(self, x: View) -> View:
        return self._copied(x) if x.conjugated else x

    def _by_rows(self, x: View) -> View:
        """A blocked transposition and a vectorised loop beat one loop across the rows."""
        return self._copied(x) if x.conjugated or _is_transposed(x) else x

    def _deliver(self, y: View, place: int, own: int) -> None:
        """Have a result computed where it belongs, if no step before `own` uses it.

        The order in which MKL adds depends on the alignment, which a new branch must not change.
        """
        y = self._by_rows(y)
        fills = y.is_dense and y.buffer.size == math.prod(y.shape) * y.item_bytes
        may_grow = any(x.kind == GUARD for x in self._steps)
        others = (x for k, x in enumerate(self._steps) if k < own or (may_grow and x.kind == CALL))
        is_shared = any(x.buffer is y.buffer for step in others for x in step.views)
        if is_shared or not fills or y.buffer.base != IN_SCRATCH:
            y = self._copy(y, dense(y.shape, y.dtype))
        y.buffer.base = place

    # Functions

    def _elementwise(self, node: Node, operands: Sequence[View]) -> View:
        name, x, y = node.name, operands[0], dense(node.shape, node.dtype)
        if name == "conj":
            return x._replace(conjugated=not x.conjugated)
        if name in ("real", "imag"):
            return (x if name == "real" else self._unconjugated(x)).part(name == "imag")
        operands = [*map(self._by_rows, operands)]
        if name == "astype":
            return self._converted(operands[0], y)
        if name in _CONNECTIVES and x.dtype == "bool" and y.shape:
            # NumPy's loops are not vectorised for a mark that repeats.
            marks, other = sorted(operands, key=lambda x: abs(x.broadcast(y.shape).strides[-1]))
            if marks.broadcast(y.shape).strides[-1] == 0:
                choices = (other, marks) if name.endswith("and") else (marks, other)
                name, operands = "where", [marks, *choices]
        if name == "where":
            return self._map(loops.move(name, y.item_bytes), y, *operands)
        if name == "pow" and value_of(node.operands[0]) == 2 and "float" in x.dtype:
            name, operands = "exp2", operands[1:]  # It is exact for whole numbers.
        return self._map(loops.of_numpy(name, x.dtype, y.dtype), y, *operands)

    def _converted(self, x: View, y: View) -> View:
        zero = self._constant(0, x.dtype)
        if y.dtype == "bool":
            return self._map(loops.of_numpy("not_equal", x.dtype, "bool"), y, x, zero)
        if y.dtype == real_of(y.dtype):
            return self._map(loops.conversion(x.dtype, y.dtype), y, x)
        parts = (x, zero) if x.dtype == real_of(x.dtype) else (x.part(False), x.part(True))
        for imaginary, part in zip((False, True), parts, strict=True):
            self._converted(part, y.part(imaginary))
        return y

    def _joined(self, node: Node, parts: Sequence[View]) -> View:
        (axis,), y, start = node.params, dense(node.shape, node.dtype), 0
        for x in parts:
            self._copy(self._by_rows(x), y.sliced(axis, range(start, start + x.shape[axis])))
            start += x.shape[axis]
        return y

    def _reduced(self, node: Node, x: View) -> View:
        """NumPy's loop reduces a row if its result is its first operand, and adds it in pairs."""
        (axes,), y = node.params, dense(node.shape, node.dtype)
        self._copy(self._constant(_identity(node), y.dtype), y)
        total = y.broadcast(x.shape)
        if node.name == "sum" and math.prod(x.shape[axis] for axis in axes) > LONGEST_RUNNING_SUM:
            order = tuple(sorted(range(len(x.shape)), key=axes.__contains__))
            x, total = x.permuted(order), total.permuted(order)
        loop = loops.of_numpy(ir.COMBINED_BY[node.name], y.dtype, y.dtype)
        self._map(loop, total, total, self._by_rows(x))
        return y

    def _place_of_largest(self, node: Node) -> View:
        (x,), ((axis,),) = node.operands, node.params
        extent = x.shape[axis]
        is_largest = ir.elementwise("equal", x, ir.reduce("max", x, (axis,)))
        wins = ir.elementwise("logical_or", is_largest, ir.elementwise("not_equal", x, x))
        places = ir.reshape(ir.arange(extent), (extent, *[1] * (x.ndim - 1 - axis)))
        first = ir.reduce("min", ir.where(wins, places, ir.constant(extent, "int64")), (axis,))
        self._compute(first)
        return self._view(first)


def _is_transposed(x: View) -> bool:
    strides = [stride for _, stride in x.spans]
    return len(strides) == 2 and strides[1] > strides[0] == x.item_bytes > 1


def _identity(reduction: Node) -> float:
    name, dtype = reduction.name, reduction.dtype
    if name not in ("max", "min"):
        return name in ("all", "prod")
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if "int" in dtype else (-math.inf, math.inf)
    return ends[name == "min"]
