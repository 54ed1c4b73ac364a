"""`xla-linalg info --check`: tries each part that is installed, and says what would mend it."""

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any

import numpy as np

from xla_linalg_backends.core.ops.lu.inverse import INV
from xla_linalg_backends.core.plan.call import Call
from xla_linalg_backends.cpu import extension
from xla_linalg_backends.cpu.availability import REMEDY
from xla_linalg_backends.cuda import availability, libcuda, registry
from xla_linalg_backends.cuda.device import Device
from xla_linalg_backends.cuda.launch_plan import Launch, Launcher, Start
from xla_linalg_backends.cuda.routing import CudaKernels
from xla_linalg_backends.cuda.spec import Fallback
from xla_linalg_backends.cuda.vendor.routes import VendorRoutes
from xla_linalg_backends.numpy import BACKEND

from .. import explain, linalg
from ._gpus import LIBRARIES, gpus_of

_WITHOUT_A_GPU = 80  # the architecture to compile for
_SMALL = (1000, 4, 4)

Check = tuple[str, Callable[[], None], str]  # what it does, how, and the remedy if that fails


class _Fault(Exception):
    """A failure whose message includes its own remedy."""


def run() -> int:
    failures = 0
    print("\nChecks")
    for title, attempt, remedy in _checks():
        try:
            attempt()
        except Exception as error:  # A broken install can raise anything.
            failures += 1
            print(f"  FAILED  {title}: {str(error).strip()}")
            if not isinstance(error, _Fault):
                print(f"          {remedy}")
        else:
            print(f"  ok      {title}")
    return int(failures > 0)


def _checks() -> Iterator[Check]:
    if extension.is_built():
        yield "invert on the CPU", partial(_invert, np.asarray, np.asarray, _SMALL), REMEDY
    extra = suitable_extra()
    reinstall = f"Install xla_linalg's {extra} extra again."
    if any(map(_is_installed, ("cuda-bindings", "nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12"))):
        yield f"compile for sm_{_WITHOUT_A_GPU}", partial(_compile, extra), reinstall
    if find_spec("nvmath"):
        yield "import nvmath", _import_nvmath, reinstall
    for name in filter(find_spec, LIBRARIES):
        yield from _library_checks(name)
    if find_spec("jax"):
        yield from _jax_checks(reinstall)


def _jax_checks(reinstall: str) -> Iterator[Check]:
    found: list[tuple[str, Callable[[Any], Any]]] = []

    def find_devices() -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The GPU may be shared.
        jax = import_module("jax")
        adapter = import_module("xla_linalg_backends.jax.executor")
        for device in dict.fromkeys([*jax.local_devices(backend="cpu")[:1], *jax.local_devices()]):
            put = partial(jax.device_put, device=device)
            platform = adapter.expected_executor([put(np.zeros(1))]).device
            if platform == "cuda":
                found.append((f"cuda:{device.local_hardware_id}", put))
            elif platform == "cpu" and not found and extension.is_built():
                found.append(("the CPU", put))

    yield "import jax", find_devices, "Install xla_linalg's jax extra again."
    for place, put in found:
        remedy = reinstall if place.startswith("cuda") else REMEDY
        yield f"invert on {place} through jax", partial(_invert, put, np.asarray, _SMALL), remedy


def _library_checks(name: str) -> Iterator[Check]:
    found: list[Any] = []

    def find_gpus() -> None:
        names, cuda_major = gpus_of(name)
        _require(availability.driver_fault(name, cuda_major))
        found.extend((index, cuda_major) for index in range(len(names)))

    yield f"import {name}", find_gpus, f"Install {name} again."
    for index, cuda_major in found:
        remedy = f"Install xla_linalg's cuda{cuda_major} extra again."
        for how, by_vendor in (("our kernel", False), ("cuSOLVER", True)):
            attempt = partial(_invert_on_gpu, name, index, cuda_major, by_vendor)
            yield f"invert on cuda:{index} through {name}, by {how}", attempt, remedy


def suitable_extra() -> str:
    """Name the extra that suits what is installed, or else the driver."""
    bindings = next((x.version for x in distributions(name="cuda-bindings")), "")
    # An upgrade of torch leaves its earlier NVRTC behind.
    only_12 = _is_installed("nvidia-cuda-nvrtc-cu12") and not _is_installed("nvidia-cuda-nvrtc")
    if bindings.startswith("12") or only_12:
        return "cuda12"
    return "cuda12" if (libcuda.version() or (13,))[0] == 12 else "cuda13"


def _is_installed(distribution: str) -> bool:
    return any(True for _ in distributions(name=distribution))


def _require(fault: object) -> None:
    if isinstance(fault, availability.Unavailable):
        raise _Fault(f"{fault.reason}. {fault.remedy}")


class _CompilingLauncher(Launcher):
    """Stands for a GPU up to the point where it would load a kernel."""

    name, device = "cuda", Device(_WITHOUT_A_GPU, 48 * 1024, 1, 2)

    def bind(self, launch: Launch) -> Start:
        from xla_linalg_backends.cuda.compiler import compile_afresh

        if launch.source.entry.encode() not in compile_afresh(launch.source, _WITHOUT_A_GPU):
            raise RuntimeError("the compiled code lacks the kernel.")
        return lambda stream, pointers: None


def _compile(extra: str) -> None:
    _require(availability.compiler_fault(extra))
    from xla_linalg_backends.cuda import compiler

    _require(availability.driver_fault("NVRTC", compiler.version()[0]))
    backend = type(BACKEND)()
    kernels = CudaKernels(_CompilingLauncher(), VendorRoutes(operator.call, lambda: "no GPU"))
    backend.kernels = lambda device: kernels  # type: ignore[method-assign]
    backend.planner.plan(INV, [np.empty(_SMALL, np.float32)], ())


def _import_nvmath() -> None:
    import_module("nvmath.bindings.cublas")
    import_module("nvmath.bindings.cusolverDn")


def _shape_for_vendor(device: Device) -> tuple[int, ...]:
    """Return the shape of one matrix that is large enough for cuSOLVER to solve with."""
    for n in (2**power for power in range(6, 14)):
        call = Call("lu_solve", "float32", (False,), {"n": n, "k": 1}, 1, 1, 1, 0)
        if isinstance(next(registry.accepting(call, device)), Fallback):
            break
    return 1, n, n


def _invert_on_gpu(name: str, index: int, cuda_major: int, by_vendor: bool) -> None:
    _require(kernels := availability.probe(index, cuda_major))
    assert isinstance(kernels, CudaKernels)
    shape = _shape_for_vendor(kernels.launcher.device) if by_vendor else _SMALL
    module = import_module(name)
    if name == "torch":
        _invert(partial(module.asarray, device=f"cuda:{index}"), lambda y: y.cpu().numpy(), shape)
    else:
        with module.cuda.Device(index):
            _invert(module.asarray, module.asnumpy, shape)


def _invert(put: Callable[[Any], Any], get: Callable[[Any], Any], shape: Sequence[int]) -> None:
    n = shape[-1]
    a = (np.random.default_rng(0).standard_normal(shape) / n + 2 * np.eye(n)).astype(np.float32)
    # Of a large matrix it takes one column of the inverse, since our kernels would make the whole.
    identity = np.eye(n, n if shape == _SMALL else 1, dtype=np.float32)
    function: Callable[..., Any] = linalg.inv if shape == _SMALL else linalg.solve
    operands = [put(a)] if shape == _SMALL else [put(a), put(identity)]
    explanation = explain(function, *operands)
    if explanation.route.startswith(("numpy", "torch", "cupy", "jax")) or (
        shape != _SMALL and "cusolver" not in explanation.route
    ):
        raise RuntimeError(f"it took the route {explanation.route}, as {explanation.reason}.")
    error = abs(a.astype(float) @ get(function(*operands)) - identity).max()
    if not error < 30 * n * np.finfo(np.float32).eps:
        raise RuntimeError(f"the result is wrong by {error:.1e}.")
