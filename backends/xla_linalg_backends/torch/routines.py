"""torch's own routines, other than the factorisations."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from ..core.arrays import sum_of_products
from ..core.fallback.routines import Routines
from ..core.types import Array, Layout
from .captured_product import captured_product
from .factors import guarded_qr, sums_drift

LONGEST_THIN_SIDE = 15  # of a product whose long sums may drift. On a Zen 3, MKL's do up to 11.
_BLOCK = 8192  # of the terms of a product whose sums would drift
_BATCH_LIMITS = {
    # cuSOLVER wants about 550 kB of workspace for even the smallest matrix, in double.
    "eigh": 192,
    "eigvalsh": 192,
    # A batch would go to cuBLAS, whose Q is not orthonormal for a matrix with equal columns.
    "qr": 1,
    "geqrf": 1,
}


class TorchRoutines(Routines):
    convergence_error: type[Exception] = torch.linalg.LinAlgError  # type: ignore[attr-defined]

    def linalg(self, name: str, x: Array, **options: object) -> list[Array]:
        routine: Callable[..., list[Array]] = partial(super().linalg, name, **options)
        if not (x.is_cpu or x.is_cuda):
            try:
                return routine(x)
            except NotImplementedError:  # MPS, for one, lacks several.
                return self.by_numpy(name, x, **options)
        if name == "qr":
            return guarded_qr(self._backend, routine, partial(np.linalg.qr, **options), x)
        if name in ("eig", "eigvals") and x.is_cpu and not x.is_complex() and _is_graded(x):
            return self.by_numpy(name, x)
        if name.startswith("svd") and sums_drift("svd", x, max(x.shape[-2:]), min(x.shape[-2:])):
            return self.by_numpy(name, x, **options)
        if x.is_cuda and name in ("eig", "eigvals"):
            x = x.clone(memory_format=torch.contiguous_format)  # It overwrites a column-major one.
        elif x.is_cuda and min(x.shape[-2:]) <= 512:
            # In single precision cuSOLVER's Jacobi methods lose digits of small singular values,
            # and fail on some Hermitian matrices of rank one.
            x = x.to(torch.promote_types(x.dtype, torch.float64))
        elif x.is_cuda and torch.version.cuda and name.startswith("svd"):
            # The default, Jacobi's method, loses orthogonality on large graded matrices.
            return routine(x, driver="gesvd")
        return routine(x)

    def serves(self, routine: str, layout: Layout) -> bool:
        return (routine, layout.device) == ("ldl_factor", "cpu") or super().serves(routine, layout)

    def has_double(self, x: Array) -> bool:
        return not x.is_mps

    def matmul(self, a: Array, b: Array) -> Array:
        if a.is_floating_point() or a.is_complex() or a.is_cpu:
            if a.is_cuda and torch.cuda.is_current_stream_capturing():
                return captured_product(self._backend, a, b)
            if a.is_cpu and sums_drift("matmul", a, a.size(-1), 1) and _is_thin_product(a, b):
                pairs = zip(a.split(_BLOCK, -1), b.split(_BLOCK, -2), strict=True)
                return torch.stack([torch.matmul(*pair) for pair in pairs]).sum(0)
            if a.is_cpu and a.ndim == 2 < b.ndim and b.size(-1) == 1:  # One product, not a batch.
                return torch.matmul(b.squeeze(-1), a.mT).unsqueeze(-1)
            # matmul reaches bmm through several views, which cost more than a launch.
            stacks = a.ndim == 3 == b.ndim and a.size(0) == b.size(0)
            return torch.bmm(a, b) if stacks else torch.matmul(a, b)
        # torch multiplies integer matrices on the CPU only.
        return sum_of_products(self._backend.xp, a[..., None, :], b.mT[..., None, :, :])

    def vecdot(self, a: Array, b: Array) -> Array:
        if a.shape == b.shape and (a.is_floating_point() or a.is_complex()) and a.ndim > 1:
            return torch.linalg.vecdot(a, b)
        return sum_of_products(self._backend.xp, self._backend.xp.conj(a), b)

    def lowers_precision(self, x: Array) -> bool:
        library = torch.backends.cuda if x.is_cuda else torch.backends.mkldnn
        lowered = autocasts(x) or library.matmul.fp32_precision not in ("ieee", "none")
        return lowered and self.has_double(x)  # Without double there is no way round it.

    def batch_limit(self, routine: str, x: Array) -> int | None:
        return _BATCH_LIMITS.get(routine) if x.is_cuda else None

    def blocks_host(self, routine: str, dtype: str) -> bool:
        return routine not in ("matmul", "cholesky", "qr", "geqrf", "lu_det", "lu_slogdet")


def autocasts(x: Array) -> bool:
    kind = x.device.type
    return torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)


def _is_thin_product(a: Array, b: Array) -> bool:
    """Say whether it is in single precision, and has few rows or columns."""
    single = a.dtype in (torch.float32, torch.complex64) and not autocasts(a)
    if not single or min(a.ndim, b.ndim) < 2:
        return False
    few, many = sorted((a.size(-2), b.size(-1)))
    return bool(few <= LONGEST_THIN_SIDE and many <= _BLOCK)


def _is_graded(x: Array) -> bool:
    """MKL's real iteration can stall on such a matrix, and torch's eig then corrupts the heap."""
    size = x.abs()
    least = size.amax((-2, -1), keepdim=True) * torch.finfo(x.dtype).eps ** 2
    return bool(((size > 0) & (size < least)).any())
