"""The libraries, devices and routes that a test can run on."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

import xla_linalg
from xla_linalg_backends.cuda.launch_plan import WarpKernels

# Stated here and not read from the routing table, so that a route that is lost fails a test.
KERNEL_FUNCTIONS = {
    *("inv", "inv_ex", "inv_slogdet", "solve", "solve_ex", "det", "slogdet"),
    *("cholesky", "cholesky_ex", "matmul"),
}
LARGEST_KERNEL = 32

# library-device-route. The "host" device runs the GPU's kernels on the CPU.
CPU = ["numpy-cpu-library", "torch-cpu-library"]
HOST_KERNELS = ["numpy-host-kernels", "torch-host-kernels"]
GPU_KERNELS = ["torch-cuda-kernels", "cupy-cuda-kernels"]
GPU = [*GPU_KERNELS, "torch-cuda-library", "cupy-cuda-library"]
KERNELS = HOST_KERNELS + GPU_KERNELS
ALL = CPU + HOST_KERNELS + GPU
TORCH = [name for name in ALL if name.startswith("torch")]


@cache
def why_not(library, device):
    if find_spec(library) is None:
        return f"{library} is not installed" + " (it needs a GPU)" * (device == "cuda")
    if device == "cuda" and not import_module(library).cuda.is_available():
        return f"{library} finds no GPU"
    return ""


def parameter(name, *values):
    library, device, _ = name.split("-")
    reason = why_not(library, device)
    marks = [pytest.mark.skipif(bool(reason), reason=reason)]
    return pytest.param(name, *values, marks=marks + [pytest.mark.gpu] * (device == "cuda"))


def parameters(names):
    return [parameter(name) for name in names]


def only(names):
    """Narrow the `target` fixture of a test."""
    return pytest.mark.parametrize("target", parameters(names), indirect=True)


@dataclass
class Target:
    library: str
    device: str
    has_kernels: bool
    launched: list = field(default_factory=list)

    @property
    def xp(self):
        return getattr(xla_linalg, self.library)

    @property
    def on_gpu(self):
        return self.device == "cuda"

    def put(self, x):
        x = np.array(x, order="C")
        if self.library == "torch":
            return self.xp.from_numpy(x).to("cuda" if self.on_gpu else "cpu")
        return self.xp.asarray(x)

    def get(self, y):
        if isinstance(y, tuple):
            return type(y)(*map(self.get, y))
        if self.library == "torch":
            return y.numpy(force=True)
        return y.get() if self.on_gpu else np.asarray(y)

    def call(self, function, *args, **kwargs):
        """Call with this library's arrays. Check the route, and the results' kind and order."""
        before = len(self.launched)
        result = function(*args, **kwargs)
        if function.__name__ in KERNEL_FUNCTIONS:
            assert len(self.launched) - before == self._launches(function.__name__, args)
        for y in result if isinstance(result, tuple) else [result]:
            assert xla_linalg.namespace(y) is self.xp
            assert y.device == args[0].device
            if function.__name__ not in ("diagonal", "matrix_transpose"):
                assert y.is_contiguous() if self.library == "torch" else y.flags.c_contiguous
        return self.get(result)

    def run(self, function, *args, **kwargs):
        """Call with NumPy arrays, and check too that they are left unchanged."""
        moved = [self.put(x) if isinstance(x, np.ndarray) else x for x in args]
        kwargs = {key: self.put(x) if isinstance(x, np.ndarray) else x for key, x in kwargs.items()}
        result = self.call(function, *moved, **kwargs)
        for original, x in zip(args, moved, strict=True):
            if isinstance(original, np.ndarray):
                assert self.get(x).tobytes() == original.tobytes()
        return result

    def _launches(self, name, args):
        shapes = [tuple(x.shape) for x in args]
        batch = np.broadcast_shapes(*(shape[:-2] for shape in shapes))
        cores = shapes[0][-2:] + (shapes[1][-2:] if name == "matmul" else ())
        served = 0 not in batch + cores and max(cores) <= LARGEST_KERNEL
        if name == "matmul":
            promoted = str(self.xp.result_type(*(x.dtype for x in args)))
            served &= promoted.endswith(("float32", "float64", "complex64", "complex128"))
        return int(self.has_kernels and served)


@contextmanager
def activated(name, monkeypatch, host_launcher):
    library, device, route = name.split("-")
    target = Target(library, device, route == "kernels")
    backend = import_module(f"xla_linalg_backends.{library}").BACKEND
    if device == "host":
        monkeypatch.setattr(backend, "kernels", lambda device: WarpKernels(host_launcher))
        _record_launches(monkeypatch, type(host_launcher), target.launched)
    elif device == "cuda":
        from xla_linalg_backends.cuda.launcher import CudaLauncher

        _record_launches(monkeypatch, CudaLauncher, target.launched)
        if route == "library":
            monkeypatch.setattr(backend, "kernels", lambda device: "a test forces the library")
    backend.planner.plans.clear()
    yield target
    backend.planner.plans.clear()


def _record_launches(monkeypatch, launcher_class, launched):
    bind = launcher_class.bind

    def recording_bind(self, launch):
        start = bind(self, launch)

        def recording_start(*arguments):
            launched.append(launch)
            start(*arguments)

        return recording_start

    monkeypatch.setattr(launcher_class, "bind", recording_bind)
