"""Takes the public calls, each of which is one jitted function."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp

from ..core.backend import Backend
from ..core.errstate import state, trace_keys
from ..core.operation import Operation
from ..core.plan.planner import Plan, Planner
from ..core.types import Array, Options, Outcome
from .arrays import JaxArrays, is_traced
from .executor import expected_executor
from .recorder import JaxRecorder, recorder_for


class NeedsValues(RuntimeError):
    """A call that reports failures has been traced."""


# Under a mode that reports, `jit` must not reuse a trace that gives NaN. A new context empties
# JAX's caches, so it is made only for a program that enters such a mode.
_mode_context = cache(partial(jax.make_user_context, False))
trace_keys.append(lambda reports: _mode_context()(reports))


def _recorded(
    on: JaxRecorder, operation: Operation, options: Options, with_codes: bool, *given: Array
) -> Outcome:
    with on.scope(on.device):
        arrays = [*map(jnp.asarray, given)]
        promoted = arrays[: operation.promoted_operands]
        for place, x in enumerate(promoted):
            if x.weak_type:  # It takes the dtype of the others, as a Python number would.
                arrays[place] = jax.lax.convert_element_type(x, jnp.result_type(*promoted))
        outputs, codes = on.planner.plan(operation, arrays, options).run(arrays, with_codes)
    return tuple(outputs), codes if with_codes else None


@lru_cache(1024)
def _jitted(operation: Operation, options: Options, with_codes: bool) -> Callable[..., Outcome]:
    def function(*arrays: Array) -> Outcome:
        return _recorded(recorder_for(False), operation, options, with_codes, *arrays)

    function.__name__ = function.__qualname__ = operation.name
    jitted: Callable[..., Outcome] = jax.jit(function)
    return jitted


def _reported(
    operation: Operation, options: Options, caller: str, arrays: Sequence[Array], with_codes: bool
) -> Outcome:
    """Under a transform, run without `jit`, so that a backward pass too has values to report on."""
    if is_traced(*arrays):
        outputs, codes = _recorded(recorder_for(False, caller), operation, options, True, *arrays)
    else:
        outputs, codes = _jitted(operation, options, True)(*arrays)
    if is_traced(codes):
        raise NeedsValues(
            f"{caller}: errstate({state.get().mode!r}) reads the result, which has no value under "
            "jit, vmap, scan or checkpoint. Use 'nan', or a function ending in _ex."
        )
    return outputs, codes


class _Planner(Planner):
    def _new_plan(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Plan:
        problem, _, _ = self.check(operation, self.describe(operation, arrays), options)
        forms = _jitted(operation, options, False), _jitted(operation, options, True)

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            return forms[with_codes](*arrays)

        return Plan(run, JaxArrays.device, False, problem.batch, problem.sizes.get("n", 0))


class JaxBackend(JaxArrays):
    def __init__(self) -> None:
        super().__init__()
        self.planner = _Planner(self)

    def plan(
        self, operation: Operation, arrays: Sequence[Array], options: Options, caller: str
    ) -> Plan:
        plan = self.planner.plan(operation, arrays, options)
        if caller and operation.can_fail and state.get().mode in ("raise", "defer"):
            return plan._replace(run=partial(_reported, operation, options, caller))
        return plan

    def stack_key(self, x: Array) -> Hashable:
        return jax.typeof(x), None if is_traced(x) else x.sharding

    # Without `jit`, these would make a call for each item.
    stack: Any = staticmethod(jax.jit(jnp.stack))
    unstack: Any = staticmethod(jax.jit(jnp.unstack))

    def computing(self, arrays: Sequence[Array]) -> Backend:
        return expected_executor(arrays)
