"""The libraries, devices and routes that a test can run on."""

import os
import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from array_api_compat import device as device_of

import xla_linalg
from xla_linalg_backends.cpu import extension, library_calls, routing
from xla_linalg_backends.cpu import tuning as cpu_tuning
from xla_linalg_backends.cpu.fused import costs
from xla_linalg_backends.cuda import registry
from xla_linalg_backends.cuda.grid.schedule import Schedule
from xla_linalg_backends.cuda.routing import CudaKernels
from xla_linalg_backends.cuda.specs import block, grid
from xla_linalg_backends.cuda.tuning import grid_spectral
from xla_linalg_backends.cuda.tuning import spectral as spectral_tuning
from xla_linalg_backends.cuda.vendor.routes import VendorRoutes

SPECTRA = ("eigh", "eigvalsh", "svd", "svdvals")
# Stated here and not read from the routing table, so that a route that is lost fails a test.
# A function's launches for a matrix within a warp's reach, and for a larger one.
LAUNCHES = {
    **dict.fromkeys(("inv", "inv_ex", "solve", "solve_ex", "det", "slogdet", "qr"), (1, 2)),
    **dict.fromkeys(("cholesky", "cholesky_ex", "lu_factor", "geqrf", "orgqr", "ormqr"), (1, 1)),
    **dict.fromkeys(("solve_triangular", "lu_solve", "cholesky_solve"), (1, 1)),
    **dict.fromkeys(("eig", "eigvals"), (1, 1)),
    "inv_slogdet": (1, 3),
    "cholesky_inverse": (2, 1),
    "matmul": (1, 0),
    **dict.fromkeys(SPECTRA, (1, 1)),
}
SIMD_CALLS = {
    **dict.fromkeys(LAUNCHES, 1),
    "cholesky_inverse": 2,
}
LARGEST_IN_A_WARP = 32
LARGEST_IN_A_LANE = 96
VENDOR_CALL = "vendor"  # stands in `Target.launched` for a call of cuSOLVER
LAPACK = "xla_linalg_backends.cuda.vendor.lapack.Lapack"
NO_VENDOR = VendorRoutes(in_context=None, missing=lambda: "the host has no cuSOLVER")

# library-device-route. The "host" device runs the GPU's kernels on the CPU.
LIBRARY = ["numpy-cpu-library", "torch-cpu-library"]
# Each takes every call that it has a kernel for. "simd" is the processor's best instruction set.
SIMD = [*(f"numpy-cpu-{name}" for name in extension.VECTOR_BYTES), "torch-cpu-simd"]
CPU = LIBRARY + SIMD
HOST_KERNELS = ["numpy-host-kernels", "torch-host-kernels"]
GPU_KERNELS = ["torch-cuda-kernels", "cupy-cuda-kernels"]
GPU = [*GPU_KERNELS, "torch-cuda-library", "cupy-cuda-library"]
KERNELS = HOST_KERNELS + GPU_KERNELS  # the GPU's
JAX_KERNELS = ["jax-cpu-simd", "jax-cuda-kernels"]
JAX = [*JAX_KERNELS, "jax-cpu-library"]
ALL = CPU + HOST_KERNELS + GPU + JAX
# A kernel computes the same for either library, so on the CPU its arithmetic is tested in one.
ARITHMETIC = [name for name in ALL if name not in ("torch-host-kernels", "torch-cpu-simd")]
# The Python around the kernels is the same for each instruction set, so a library takes one.
DISPATCH = [*LIBRARY, "numpy-cpu-baseline", "torch-cpu-simd", *HOST_KERNELS, *GPU, *JAX_KERNELS]
TORCH = [name for name in ALL if name.startswith("torch")]
# Each of these takes every matrix that is beyond a warp's reach. Below that they are GPU_KERNELS.
GPU_VENDOR = ["torch-cuda-vendor", "cupy-cuda-vendor"]
VENDOR = ["numpy-host-vendor", *GPU_VENDOR]
BLOCKS = ["torch-cuda-blocks", "cupy-cuda-blocks"]
GRID = ["torch-cuda-grid"]  # On the host its builds take long, so only test_grid.py has them.
FORCED = ("vendor", "blocks", "grid")


@cache
def why_not(library, device):
    if find_spec(library) is None:
        return f"{library} is not installed" + " (it needs a GPU)" * (device == "cuda")
    if device == "cuda" and os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return "no GPU is visible"  # This spares a child process the import.
    if device == "cuda" and not _has_gpu(library):
        return f"{library} finds no GPU"
    return ""


def _has_gpu(library):
    if library == "jax":
        return find_spec("jax_plugins") and import_module("jax").default_backend() == "gpu"
    return import_module(library).cuda.is_available()


def parameter(name, *values):
    library, device, route = name.split("-")
    reason = why_not(library, device)
    # tests/cpu fails if the extension lacks an instruction set that the processor has.
    if name in SIMD and route not in (*extension.instruction_sets(), "simd"):
        reason = f"this processor or build has no {route} kernels"
    marks = [pytest.mark.skipif(bool(reason), reason=reason)]
    return pytest.param(name, *values, marks=marks + [pytest.mark.gpu] * (device == "cuda"))


def collected(cases):
    """Keep one skipped case for each reason. Collecting them all takes a while."""
    reasons = [case.marks[0].kwargs["reason"] for case in cases]
    first = {reason: reasons.index(reason) for reason in set(reasons)}
    return [case for i, case in enumerate(cases) if not reasons[i] or i == first[reasons[i]]]


def parameters(names):
    return collected([parameter(name) for name in names])


def only(names):
    """Narrow the `target` fixture of a test."""
    return pytest.mark.parametrize("target", parameters(names), indirect=True)


def without_jax(names):
    return [name for name in names if name not in JAX]


def repeats(where):
    """Leave to the GPU the cases of a test whose parameters make `where` true."""
    return pytest.mark.repeats(where=where)


with_vendor = only(ARITHMETIC + VENDOR + GRID)


@dataclass
class Target:
    library: str
    device: str
    route: str
    launched: list = field(default_factory=list)
    largest_in_a_warp: int = LARGEST_IN_A_WARP
    generates: bool = True

    @property
    def xp(self):
        return getattr(xla_linalg, self.library)

    @property
    def has_kernels(self):
        return self.route != "library"

    @property
    def is_simd(self):
        return self.device == "cpu" and self.has_kernels

    @property
    def route_prefix(self):
        """What `explain` puts before the name of a kernel of ours."""
        if self.route == "simd":
            return f"{extension.instruction_sets()[0]}:"
        return f"{self.route if self.is_simd else self.device}:"

    @property
    def on_gpu(self):
        return self.device == "cuda"

    @property
    def raises_by_default(self):
        return not self.on_gpu and self.library != "jax"

    @property
    def sum_launches(self):
        """What a fused sum over the batch adds."""
        return int(not self.is_simd)

    def run_by_parts(self, monkeypatch):
        """Generate no kernel for a composite or a backward rule."""
        kernels = routing.CpuKernels if self.is_simd else CudaKernels
        monkeypatch.setattr(kernels, "generated", lambda *arguments: None)
        self.generates = False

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
        is_whole = "subset_by_index" not in kwargs
        if is_whole and function.__name__ in (SIMD_CALLS if self.is_simd else LAUNCHES):
            self._check_route(function.__name__, args, self.launched[before:])
        for y in result if isinstance(result, tuple) else [result]:
            assert xla_linalg.namespace(y) is self.xp
            assert device_of(y) == device_of(next(x for x in args if not isinstance(x, str)))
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

    def compiled(self, function):
        return function

    def evaluate(self, function, *arrays):
        """Call a test's own function, such as a derivative, with NumPy arrays."""
        found = self.compiled(function)(*map(self.put, arrays))
        return [*map(self.get, found)] if isinstance(found, tuple | list) else self.get(found)

    def forget_routes(self):
        import_module(f"xla_linalg_backends.{self.library}").BACKEND.planner.plans.clear()

    def _check_route(self, name, args, launched):
        shapes = [tuple(x.shape) for x in args][:: -1 if name == "cholesky_solve" else 1]
        if name in ("lu_solve", "orgqr", "ormqr"):  # Pivots and tau are batches of vectors.
            shapes[1] += (1,)
        batch = np.broadcast_shapes(*(shape[:-2] for shape in shapes))
        cores = shapes[0][-2:] + (shapes[1][-2:] if name == "matmul" else ())
        served = self.has_kernels and 0 not in batch + cores
        if name == "matmul":
            promoted = str(self.xp.result_type(*(x.dtype for x in args)))
            served &= promoted.endswith(("float32", "float64", "complex64", "complex128"))
        if self.is_simd:
            served &= name != "lu_factor" or cores[0] == cores[1]
            if name == "cholesky_inverse" and any(isinstance(x, Pass) for x in launched):
                assert self.generates
                assert len(launched) == 1
                return
            # Beyond this order it depends on the other sizes: see tests/cpu/test_routing.py.
            if max(cores) <= LARGEST_IN_A_LANE:
                assert len(launched) == SIMD_CALLS[name] * served
            return
        if name in SPECTRA and max(cores) > spectral_tuning.LARGEST:
            return  # Their tests check these routes by name.
        large = max(cores) > self.largest_in_a_warp
        large |= name == "matmul" and promoted.endswith("complex128") and min(cores) > 28
        if VENDOR_CALL in launched:  # It launches kernels to stage, and to repair its results.
            own = re.compile("stage|block_lu")
            launched = [x for x in launched if x == VENDOR_CALL or not own.search(x.source.entry)]
        if name == "cholesky_inverse" and served and not large and self.generates:
            # Its two steps are one generated kernel, as long as that fits.
            is_generated = launched[0].source.entry == "xla_linalg_fused_cholesky_inverse"
            assert len(launched) == (1 if is_generated or max(cores) <= 16 else 2)
            return
        # A block that has the matrix in registers forms Q as it goes.
        forms_q = any(x != VENDOR_CALL and "forms_q = 1" in x.source.body for x in launched)
        forms_q |= any(isinstance(x, GridCall) and x.routine == "qr" for x in launched)
        forms_q |= name == "qr" and cores[0] > grid.LARGEST and launched == [VENDOR_CALL]
        assert len(launched) == LAUNCHES[name][large and not forms_q] * served
        if launched and large and self.route in ("vendor", "blocks"):
            has_vendor = name not in ("eig", "eigvals", *SPECTRA)
            assert (launched[0] == VENDOR_CALL) == (has_vendor and self.route == "vendor")


@contextmanager
def activated(name, monkeypatch, host_launcher, is_patched=True):
    library, device, route = name.split("-")
    if library == "jax":
        from .jax_targets import activated_for_jax

        with activated_for_jax(device, route, monkeypatch, is_patched) as target:
            yield target
        return
    target = Target(library, device, route)
    backend = import_module(f"xla_linalg_backends.{library}").BACKEND
    if device == "host":
        vendor = _host_vendor(monkeypatch) if route == "vendor" else NO_VENDOR
        kernels = {"cpu": CudaKernels(host_launcher, vendor), "meta": "it has no memory"}
        monkeypatch.setattr(backend, "kernels", kernels.get)
        record_launches(monkeypatch, type(host_launcher), target.launched)
    elif device == "cuda":
        from xla_linalg_backends.cuda.launcher import CudaLauncher

        record_launches(monkeypatch, CudaLauncher, target.launched)
    elif route != "library":
        prefer_cpu_kernels(monkeypatch)
        if route != "simd":
            monkeypatch.setattr(extension, "instruction_sets", lambda: (route,))
        record_simd_calls(monkeypatch, target.launched)
    if route == "library":
        monkeypatch.setattr(backend, "kernels", lambda device: "a test forces the library")
    _record_vendor_calls(monkeypatch, target.launched)
    _record_grid_calls(monkeypatch, target.launched)
    if route in FORCED:
        for module in (grid, grid_spectral):
            monkeypatch.setattr(module, "is_faster", lambda *arguments: route == "grid")
    if route in ("vendor", "blocks"):
        monkeypatch.setattr(block, "vendor_is_faster", lambda *arguments: route == "vendor")
    target.forget_routes()
    yield target
    target.forget_routes()


def prefer_cpu_kernels(monkeypatch):
    monkeypatch.setattr(routing, "library_is_faster", lambda *arguments: False)
    monkeypatch.setattr(library_calls, "kernels_are_quicker", lambda *arguments: True)
    monkeypatch.setattr(costs, "why_slower", lambda partition, block: "")
    monkeypatch.setattr(cpu_tuning, "LEAST_GENERATED_ENTRIES", 0)
    monkeypatch.setattr(cpu_tuning, "MOST_SMALL_MATRICES", 0)


def lower_spectral_limit(monkeypatch, largest):
    """Make the kernels of eigh and the SVD end at a size that the host can reach."""
    for candidate in registry.CANDIDATES:
        if {*SPECTRA, "pinv"} & {*candidate.routines} and largest < candidate.largest < np.inf:
            monkeypatch.setattr(candidate, "largest", largest)
    monkeypatch.setattr(grid_spectral, "LARGEST", largest)
    monkeypatch.setattr(spectral_tuning, "LARGEST", largest)


def _host_vendor(monkeypatch):
    from .host_lapack import HostLapack

    monkeypatch.setattr(LAPACK, HostLapack)
    vendor = VendorRoutes(in_context=None, missing=lambda: "")
    vendor.product = lambda *arguments: "the host has no cuBLAS"
    return vendor


def record_launches(monkeypatch, launcher_class, launched):
    bind = launcher_class.bind

    def recording_bind(self, launch):
        start = bind(self, launch)
        if launch.source.entry.startswith(GridCall.source.entry):
            return start

        def recording_start(*arguments):
            launched.append(launch)
            start(*arguments)

        return recording_start

    monkeypatch.setattr(launcher_class, "bind", recording_bind)


@dataclass
class GridCall:
    """The launches of one routine of the grid tier, which count as one."""

    routine: str
    launches: list
    source = SimpleNamespace(entry="xla_linalg_grid", body="")


def _record_grid_calls(monkeypatch, launched):
    bind = Schedule.bind

    def recording_bind(self, launcher):
        start = bind(self, launcher)
        call = GridCall(self.call.routine, [launch for launch, _ in self.launches])
        return lambda *arguments: launched.append(call) or start(*arguments)

    monkeypatch.setattr(Schedule, "bind", recording_bind)


class Pass(int):
    """A fused program's run on the CPU, by its threads. It has the name of a GPU's launch."""

    source = SimpleNamespace(entry="xla_linalg_fused")


def record_simd_calls(monkeypatch, launched):
    """Note each call of the extension, by the number of threads that it is given."""
    entry, interpreter = extension.entry, extension.interpreter

    def recording_entry(instruction_set, dtype):
        run = entry(instruction_set, dtype)
        return lambda job, threads, *pointers: (
            launched.append(threads) or run(job, threads, *pointers)
        )

    def recording_interpreter(instruction_set):
        run = interpreter(instruction_set)
        return lambda program, threads, words: (
            launched.append(Pass(threads)) or run(program, threads, words)
        )

    monkeypatch.setattr(extension, "entry", recording_entry)
    monkeypatch.setattr(extension, "interpreter", recording_interpreter)


def _record_vendor_calls(monkeypatch, launched):
    solver = VendorRoutes.solver

    def recording_solver(*arguments):
        route = solver(*arguments)

        def prepare():
            run = route.prepare()
            return lambda *operands: launched.append(VENDOR_CALL) or run(*operands)

        return route if isinstance(route, str) else route._replace(prepare=prepare)

    monkeypatch.setattr(VendorRoutes, "solver", recording_solver)
