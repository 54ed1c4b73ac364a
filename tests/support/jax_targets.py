"""The targets for JAX, whose routes are read from the programs that it lowers."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache

import jax
import numpy as np
from jax._src.interpreters import mlir

import xla_linalg
from xla_linalg_backends.core.dtypes import ITEM_BYTES
from xla_linalg_backends.core.errstate import state
from xla_linalg_backends.jax import BACKEND, backend, executor, primitive
from xla_linalg_backends.jax.arrays import is_traced
from xla_linalg_backends.jax.foreign.call import CustomCall
from xla_linalg_backends.jax.foreign.launches import Recording
from xla_linalg_backends.jax.fused import function, graph_steps

from . import targets

_MOST_PROGRAMS = 256
_jitted = backend._jitted
_shared_context = cache(mlir.make_ir_context)  # A new one is a fifth of a small program's cost.


def our_calls(traceable, *arrays):
    """Count the calls of our kernels in a function's program, before XLA merges or drops any."""
    text = jax.jit(traceable).lower(*arrays).as_text("hlo")
    return text.count('custom_call_target="xla_linalg_')


def forget_routes():
    """JAX's own caches stay, but no program of ours is found in them."""
    for platform in executor.WITH_KERNELS:
        executor.executor(platform).planner.plans.clear()
    BACKEND.planner.plans.clear()
    primitive._compiled.cache_clear()
    for cached in (_jitted, function._jitted, graph_steps.program, graph_steps._passes):
        cached.cache_clear()


def _new_programs():
    """Return a cache of public calls' programs, each with its number of our custom calls."""
    return lru_cache(_MOST_PROGRAMS)(lambda call, settings: (_jitted.__wrapped__(*call), []))


_shared_programs = cache(lambda device, route: _new_programs())


@dataclass
class JaxTarget(targets.Target):
    """`launched` grows when a public call runs, or when a test's own program is lowered."""

    programs: Callable = field(default_factory=_new_programs)

    def run_by_parts(self, monkeypatch):
        """The parts would take XLA longer to compile than their trace takes us."""

    def put(self, x):
        return jax.device_put(np.array(x, order="C"))

    def get(self, y):
        return jax.tree.map(np.array, y)

    def compiled(self, function):
        """Failures can be reported only without `jit`."""
        return function if state.get().reports_in_backward else jax.jit(function)

    def forget_routes(self):
        forget_routes()
        self.programs.cache_clear()

    def jitted(self, *call):
        def run(*arrays):
            settings = *map(jax.typeof, arrays), jax.enable_x64.value
            compiled, counts = self.programs(call, settings)
            before, outcome = len(self.launched), compiled(*arrays)
            if not is_traced(*jax.tree.leaves(outcome)):
                counts.append(len(self.launched) - before)
                self.launched[before:] = [1] * counts[0]
            return outcome

        return run

    def call(self, function, *args, **kwargs):
        before, result = len(self.launched), function(*args, **kwargs)
        if function.__name__ in targets.LAUNCHES and not any(0 in x.shape for x in args):
            self._check_program(function, args, kwargs, len(self.launched) - before)
        for y in jax.tree.leaves(result):
            assert xla_linalg.namespace(y) is self.xp
            assert y.device.platform == ("gpu" if self.on_gpu else "cpu")
        return self.get(result)

    def _check_program(self, function, args, kwargs, count):
        first = args[function.__name__ == "cholesky_solve"]
        is_product = function.__name__ == "matmul"
        route = xla_linalg.explain(function, *args, **kwargs).route
        # On a GPU, a kernel may also repair the results of JAX's routine.
        assert count or all(x.startswith("jax:") for x in route.split(" + "))
        largest = max(size for x in (args if is_product else [first]) for size in x.shape[-2:])
        if not self.has_kernels:
            assert count == 0
        elif is_product:
            is_floating = jax.numpy.result_type(*args).name in ITEM_BYTES
            assert route.startswith(self.route_prefix) or largest > 24 or not is_floating
        elif largest <= targets.LARGEST_IN_A_WARP and first.shape[-1] == first.shape[-2]:
            assert route.startswith(self.route_prefix)


@contextmanager
def activated_for_jax(device, route, monkeypatch, is_patched):
    """Tests share their target's programs, unless one `is_patched`, which may change a route."""
    target, emit = JaxTarget("jax", device, route), CustomCall.emit
    if route == "library":
        reason = "a test forces the library"
        monkeypatch.setattr(executor.executor(device), "kernels", lambda device: reason)
    if device == "cpu":
        targets.prefer_cpu_kernels(monkeypatch)
        monkeypatch.setattr(mlir, "make_ir_context", _shared_context)
        monkeypatch.setattr(CustomCall, "emit", lambda *xs: target.launched.append(1) or emit(*xs))
    else:
        targets.record_launches(monkeypatch, Recording, target.launched)
    monkeypatch.setattr(backend, "_jitted", target.jitted)
    forget_routes()
    if not is_patched:
        target.programs = _shared_programs(device, route)
    with (
        jax.enable_x64(True),
        jax.default_device(jax.devices(device)[0]),
        jax.default_matmul_precision("highest"),
    ):
        yield target
    forget_routes()
