"""The targets for JAX, whose routes are read from the programs that it lowers."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import jax
import numpy as np

import xla_linalg
from xla_linalg_backends.core.dtypes import ITEM_BYTES
from xla_linalg_backends.jax import BACKEND, backend, executor, primitive
from xla_linalg_backends.jax.foreign.call import CustomCall
from xla_linalg_backends.jax.foreign.launches import Recording
from xla_linalg_backends.jax.fused import function, graph_steps

from . import targets


def our_calls(traceable, *arrays):
    """Count the calls of our kernels in a function's program, before XLA merges or drops any."""
    text = jax.jit(traceable).lower(*arrays).as_text("hlo")
    return text.count('custom_call_target="xla_linalg_')


@dataclass
class JaxTarget(targets.Target):
    """`launched` grows when a program is lowered, and not when it runs."""

    checked: set = field(default_factory=set)

    def run_by_parts(self, monkeypatch):
        """The parts would take XLA longer to compile than their trace takes us."""

    def put(self, x):
        return jax.device_put(np.array(x, order="C"))

    def get(self, y):
        return type(y)(*map(self.get, y)) if isinstance(y, tuple) else np.array(y)

    def call(self, function, *args, **kwargs):
        before, result = len(self.launched), function(*args, **kwargs)
        if function.__name__ in targets.LAUNCHES:
            self._check_program(function, args, kwargs, len(self.launched) - before)
        for y in jax.tree.leaves(result):
            assert xla_linalg.namespace(y) is self.xp
            assert y.device.platform == ("gpu" if self.on_gpu else "cpu")
        return self.get(result)

    def _check_program(self, function, args, kwargs, count):
        key = function, *map(jax.typeof, args), repr(kwargs)
        first, is_product = (
            args[function.__name__ == "cholesky_solve"],
            function.__name__ == "matmul",
        )
        if key in self.checked or any(0 in x.shape for x in args):
            return
        self.checked.add(key)
        before = len(self.launched)
        with xla_linalg.errstate("nan"):
            if self.has_kernels and not count:  # Another call may have lowered its program.
                count = our_calls(lambda *arrays: function(*arrays, **kwargs), *args)
            route = xla_linalg.explain(function, *args, **kwargs).route
        del self.launched[before:]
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


def forget_routes():
    """JAX's own caches stay, but no program of ours is found in them."""
    for platform in executor.WITH_KERNELS:
        executor.executor(platform).planner.plans.clear()
    BACKEND.planner.plans.clear()
    primitive._compiled.cache_clear()
    for cached in (backend._jitted, function._jitted, graph_steps.program, graph_steps._passes):
        cached.cache_clear()


@contextmanager
def activated_for_jax(device, route, monkeypatch):
    target, emit = JaxTarget("jax", device, route), CustomCall.emit
    if route == "library":
        reason = "a test forces the library"
        monkeypatch.setattr(executor.executor(device), "kernels", lambda device: reason)
    if device == "cpu":
        targets.prefer_cpu_kernels(monkeypatch)
        monkeypatch.setattr(CustomCall, "emit", lambda *xs: target.launched.append(1) or emit(*xs))
    else:
        targets.record_launches(monkeypatch, Recording, target.launched)
    forget_routes()
    with (
        jax.enable_x64(True),
        jax.default_device(jax.devices(device)[0]),
        jax.default_matmul_precision("highest"),
    ):
        yield target
    forget_routes()
