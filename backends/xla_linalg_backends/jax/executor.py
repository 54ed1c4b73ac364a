"""The backends that compute beneath our primitive, once lowering has settled the platform."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property

import jax

from ..core.backend import Kernels
from ..core.dtypes import ITEM_BYTES, Domain
from ..core.operation import Composite, Decomposition, Primitive
from ..core.ops.norms.entrywise import POWER_NORM
from ..core.plan.planner import Planner
from ..core.shapes import Problem
from ..core.types import Array, Layout, Options, Route
from ..fusion.loops import LARGEST_MATRIX
from . import foreign
from .arrays import JaxArrays, is_traced

WITH_KERNELS = ("cpu", "cuda")
OTHER = "other"
# Above it, a public product on a GPU is XLA's. On an H200, our kernel and XLA's take 50 and 57 us
# for 10000x24x24 complex64, and 79 and 70 for 10000x32x32. The real ones tie at 32x32.
_LARGEST_GPU_PRODUCT = 24


def is_xlas_product(primitive: Primitive, problem: Problem, dtype: str, platform: str) -> bool:
    """Say whether XLA gets a product as it is, to fuse it and to shard any of its axes."""
    if primitive.routine != "matmul":
        return False
    may_use_tf32 = platform == "cuda" and primitive.domain is Domain.PRODUCT
    largest = _LARGEST_GPU_PRODUCT if may_use_tf32 else LARGEST_MATRIX
    return dtype not in ITEM_BYTES or max(problem.sizes.values()) > largest


def is_xlas_composite(composite: Composite, dtype: str) -> bool:
    """XLA fuses a view or an elementwise product with its neighbours, which a kernel would bar."""
    return dtype not in ITEM_BYTES or composite.domain not in (Domain.FLOATING, Domain.EXACT)


class _Planner(Planner):
    def _generated(
        self, operation: Composite, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Route | None:
        if operation is POWER_NORM or is_xlas_composite(operation, layouts[0].dtype):
            return None
        return super()._generated(operation, problem, layouts, options)

    def _own_route(
        self, primitive: Primitive, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Route | Decomposition | str:
        if is_xlas_product(primitive, problem, layouts[0].dtype, layouts[0].device):
            return "XLA's product is as fast as any at this size and dtype"
        return super()._own_route(primitive, problem, layouts, options)


class Executor(JaxArrays):
    def __init__(self, platform: str, why_no_kernels: str = "") -> None:
        super().__init__(keeps_64_bits=platform in WITH_KERNELS)
        self.device, self._why_no_kernels, self.planner = platform, why_no_kernels, _Planner(self)

    def kernels(self, device: str) -> Kernels | str:
        return self._why_no_kernels or foreign.kernels(self.device)

    @cached_property
    def without_kernels(self) -> "Executor":
        return Executor(self.device, "the library's routine was asked for")

    @contextmanager
    def lowering(self) -> Iterator[None]:
        """Kernels index with 64 bits, and no step of ours follows the switch for TF32."""
        with (
            jax.enable_x64(self.device in WITH_KERNELS or jax.enable_x64.value),
            jax.default_matmul_precision("highest"),
            self.scope(self.device),
        ):
            yield


@cache
def executor(platform: str) -> Executor:
    is_known = platform in WITH_KERNELS
    return Executor(platform, "" if is_known else "our kernels need a CPU or an NVIDIA GPU")


def expected_executor(arrays: Sequence[Array] = ()) -> Executor:
    """Return that of the arrays' device. Tracers have none, and mostly run on the default one."""
    placed = (x for x in arrays if isinstance(x, jax.Array) and not is_traced(x))
    device = next((next(iter(x.devices())) for x in placed), jax.default_device.value)
    if device is None or isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    return executor("cuda" if is_cuda else "cpu" if device.platform == "cpu" else OTHER)
