"""Public calls that between them reach every kernel, and the launches that they plan."""

from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

from xla_linalg import errstate, linalg
from xla_linalg_backends.core.ops.defects import DEFECT_CHECK
from xla_linalg_backends.core.ops.exponential import KEEP_SQUARE
from xla_linalg_backends.core.ops.gap_weights import COMPLEX_GAP_WEIGHTS, GAP_WEIGHTS
from xla_linalg_backends.core.ops.pencil_sorting import SORT_PENCIL, TAKE_ROWS
from xla_linalg_backends.core.ops.pivot_ratio import PIVOT_RATIO
from xla_linalg_backends.core.ops.sum_quotients import SUM_QUOTIENTS
from xla_linalg_backends.core.ops.value_scales import GENERAL_SCALES, NORMAL_SCALES
from xla_linalg_backends.torch import BACKEND

from ..support import targets
from ..support.calls import outputs
from ..support.devices import H100
from ..support.families import DTYPES, gaussian

VIEWS = {
    "dense": lambda x: x,
    "sliced": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "transposed": lambda x: x.mT.contiguous().mT,
    "conjugated": lambda x: x.conj(),
    "adjoint": lambda x: x.mT.contiguous().mH,
    "two_batch_axes": lambda x: torch.stack([x, x], 1).transpose(0, 1),
    "three_batch_axes": lambda x: torch.stack([x] * 4).unflatten(0, (2, 2)).transpose(0, 1),
}


class KernelCall(NamedTuple):
    name: str
    dtype: str
    shapes: list  # of one matrix of each operand
    view: str = "dense"
    options: Any = None
    route: str = "kernels"

    def __str__(self):
        shapes = ("x".join(map(str, shape)) for shape in self.shapes)
        return "-".join(
            [self.name, self.dtype, *shapes, self.view, self.route, *(self.options or {})]
        )

    def launches(self, launcher=None):
        """Make the call through the real routing, with a launcher that runs nothing."""
        arrays = self.operands(3, "cpu")
        with (
            pytest.MonkeyPatch.context() as patch,
            targets.activated(
                f"torch-host-{self.route}", patch, launcher or IdleLauncher()
            ) as target,
            errstate("nan"),  # Nothing writes the failure codes, so nothing may read them.
        ):
            patch.setattr(targets.LAPACK, IdleLapack)
            self.run(target, arrays)
        assert target.launched, "the call reached no kernel"
        return [launch for launch in target.launched if launch != targets.VENDOR_CALL]

    def operands(self, count, device):
        """The second matrix fails."""
        arrays = [gaussian((count, *shape), self.dtype) for shape in self.shapes]
        n = self.shapes[0][-1]
        arrays[0][1] = np.nan
        if self.name == "cholesky":
            arrays[0] += 3 * n * np.eye(n)
        if self.name in ("eigh", "eigvalsh") and n <= 128:  # Every third takes Jacobi's method.
            arrays[0][2::3] *= np.outer(*[np.geomspace(1e-4, 1e4, n)] * 2)
        if self.name == "sort_pencil":
            arrays[1] += 9 * np.eye(n)
        if self.name == "lu_solve":
            arrays[1] = np.full((count, n), n, "int32")
        if self.name == "keep_square":
            arrays[3] = np.arange(count, dtype="int32")[:, None] % 3
        return [VIEWS[self.view](torch.from_numpy(x).to(device)) for x in arrays]

    def run(self, target, arrays):
        if self.name == "pivot_ratio":  # Only `accelerate` calls it.
            return BACKEND.run(PIVOT_RATIO, *arrays)[0]
        if self.name == "sort_pencil":  # Generalized eigenproblems begin and end with these.
            *pencil, places = BACKEND.run(SORT_PENCIL, *arrays)[0]
            return [*pencil, *BACKEND.run(TAKE_ROWS, arrays[0], places)[0]]
        if self.name == "keep_square":  # matrix_exp calls it only on a GPU.
            return BACKEND.run(KEEP_SQUARE, *arrays)[0]
        if self.name == "gap_weights":  # Rounded values repeat.
            (x,) = arrays
            values, sizes = x.real[..., 0, :].round(), x.real.abs()
            operands = x, x, values, values * 2, values.abs(), sizes
            return BACKEND.run(GAP_WEIGHTS, *operands, options=(True, True))[0]
        if self.name == "polar_gaps":  # The backward pass of polar launches these two.
            values = arrays[0].real[..., 0, :]
            scales, _ = BACKEND.run(NORMAL_SCALES, *arrays, values)[0]
            return [scales, *BACKEND.run(SUM_QUOTIENTS, *arrays, values, scales)[0]]
        if self.name == "eig_gaps":  # The backward pass of eig launches these three.
            (x,) = arrays
            values = x[..., 0, :]
            scales, _ = BACKEND.run(GENERAL_SCALES, x, x, values)[0]
            operands = x, x, values, values, scales, x.abs()
            weights = BACKEND.run(COMPLEX_GAP_WEIGHTS, *operands, options=(True, True))[0]
            return [scales, *weights, *BACKEND.run(DEFECT_CHECK, *operands[:5])[0]]
        if self.name == "inverse_gradient":
            x = arrays[0].resolve_conj().clone(memory_format=torch.contiguous_format)
            inverse, _, log = linalg.inv_slogdet(x.requires_grad_())
            target.launched.clear()
            return torch.autograd.grad([inverse, log], x, [*arrays, torch.ones_like(log)])
        return outputs(getattr(linalg, self.name)(*arrays, **(self.options or {})))


class IdleLauncher:
    name = "idle"
    device = H100

    def bind(self, launch):
        return lambda stream, pointers: None


class IdleLapack:
    def __init__(self, handles, backend, device):
        self.getrs = self.trsm = self.orgqr = lambda *arguments: None
        self.geqrf = lambda x: x[..., 0]
        self.getrf = self.potrf = lambda x: x[..., 0].real.int()


def in_each_dtype(name, shapes_of, sizes, route="kernels", **options):
    views = ("dense", "three_batch_axes", "adjoint", "sliced")
    return [
        KernelCall(name, dtype, shapes_of(n), view, options, route)
        for dtype, n, view in zip(DTYPES, sizes, views, strict=True)
    ]


# A new kernel joins by a call here; a test fails until it has one.
SPREAD = [
    KernelCall("inv", "float32", [(1, 1)]),
    KernelCall("inv", "complex64", [(4, 4)], "adjoint"),
    KernelCall("inv", "float64", [(13, 13)], "three_batch_axes"),
    KernelCall("inv", "complex128", [(17, 17)]),
    KernelCall("inv_slogdet", "float32", [(32, 32)], "sliced"),
    KernelCall("inv_slogdet", "complex128", [(3, 3)], "conjugated"),
    KernelCall("det", "float32", [(32, 32)], "transposed"),
    KernelCall("det", "complex128", [(2, 2)], "three_batch_axes"),
    KernelCall("slogdet", "float64", [(3, 3)], "sliced"),
    KernelCall("slogdet", "float32", [(6, 6)]),
    KernelCall("slogdet", "complex64", [(17, 17)], "conjugated"),
    KernelCall("solve", "float32", [(2, 2), (2, 1)], "three_batch_axes"),
    KernelCall("solve", "float64", [(21, 21), (21, 1)], "sliced"),
    KernelCall("solve", "complex64", [(7, 7), (7, 1)]),
    KernelCall("solve", "complex128", [(9, 9), (9, 1)], "adjoint"),
    KernelCall("solve", "float32", [(32, 32), (32, 300)]),
    KernelCall("solve", "float64", [(1, 1), (1, 2)], "three_batch_axes"),
    KernelCall("solve", "complex64", [(12, 12), (12, 3)], "adjoint"),
    KernelCall("solve", "complex128", [(3, 3), (3, 40)], "sliced"),
    KernelCall("cholesky", "float32", [(3, 3)], "transposed"),
    KernelCall("cholesky", "float64", [(32, 32)], options={"upper": True}),
    KernelCall("cholesky", "complex64", [(5, 5)], "three_batch_axes", {"upper": True}),
    KernelCall("cholesky", "complex128", [(18, 18)], "conjugated"),
    KernelCall("matmul", "float32", [(1, 1), (1, 1)], "three_batch_axes"),
    KernelCall("matmul", "float64", [(19, 6), (6, 2)], "sliced"),
    KernelCall("matmul", "complex64", [(4, 4), (4, 1)], "adjoint"),
    KernelCall("matmul", "complex128", [(28, 32), (32, 32)]),
    *in_each_dtype("inverse_gradient", lambda n: [(n, n)], (16, 3, 5, 2)),
    *in_each_dtype("gap_weights", lambda n: [(n, n)], (3, 9, 2, 4)),
    *in_each_dtype("gap_weights", lambda n: [(n, n)], (33, 40, 33, 70)),
    KernelCall("polar_gaps", "float32", [(3, 3)]),
    KernelCall("polar_gaps", "complex128", [(33, 33)], "adjoint"),
    KernelCall("eig_gaps", "complex64", [(9, 9)]),
    KernelCall("eig_gaps", "complex128", [(33, 33)], "conjugated"),
    *in_each_dtype("lu_factor", lambda n: [(n, n)], (16, 3, 9, 2)),
    *in_each_dtype("lu_solve", lambda n: [(n, n), (n,), (n, 1)], (32, 4, 9, 1), adjoint=True),
    *in_each_dtype("pivot_ratio", lambda n: [(n, n)], (13, 3, 4, 2)),
    *in_each_dtype("cholesky_solve", lambda n: [(n, 3), (n, n)], (17, 2, 5, 8)),
    *in_each_dtype("qr", lambda n: [(n, 7)], (32, 7, 3, 20), mode="complete"),
    *in_each_dtype("ormqr", lambda n: [(n, n), (n,), (2, n)], (4, 32, 9, 3), left=False),
    *in_each_dtype("inv_slogdet", lambda n: [(n, n)], (64, 300, 33, 40)),
    *in_each_dtype("lu_solve", lambda n: [(n, n), (n,), (n, 1)], (300, 40, 40, 40), adjoint=True),
    *in_each_dtype("cholesky", lambda n: [(n, n)], (300, 33, 40, 200), upper=True),
    *in_each_dtype("qr", lambda n: [(n, 9)], (33, 100, 40, 3000)),
    *in_each_dtype("matrix_exp", lambda n: [(n, n)], (3, 5, 2, 3)),
    KernelCall("matrix_exp", "float32", [(160, 160)], "three_batch_axes"),
    KernelCall("matrix_exp", "float64", [(193, 193)]),
    KernelCall("matrix_exp", "complex128", [(129, 129)]),
    KernelCall("matrix_exp", "complex64", [(25, 25)], "conjugated"),
    *(KernelCall("keep_square", x, [(40, 40), (40, 40), (2, 40), (1,)]) for x in DTYPES),
    *in_each_dtype("eigvals", lambda n: [(n, n)], (4, 8, 40, 128)),
    KernelCall("eig", "float32", [(8, 8)]),
    *in_each_dtype("eigh", lambda n: [(n, n)], (9, 2, 3, 1)),
    *in_each_dtype("eigvalsh", lambda n: [(n, n)], (200, 33, 100, 120)),
    KernelCall("eigh", "float32", [(100, 100)]),
    *in_each_dtype("sort_pencil", lambda n: [(n, n)] * 2, (3, 9, 40, 4)),
    *in_each_dtype("pinv", lambda n: [(n, 2)], (3, 1, 2, 2)),
    *in_each_dtype("svdvals", lambda n: [(n, 20)], (512, 3, 100, 40)),
    KernelCall("lstsq", "float32", [(32, 8), (32, 1)]),
    KernelCall("lstsq", "float64", [(3, 2), (3, 2)], "two_batch_axes"),
    KernelCall("lstsq", "complex64", [(2, 2), (2, 1)], "adjoint"),
    KernelCall("lstsq", "complex128", [(4, 2), (4, 1)], "sliced"),
    KernelCall("lstsq", "float32", [(32, 8), (32, 3)]),
    KernelCall("lstsq", "complex64", [(5, 3), (5, 9)]),
    KernelCall("lu_factor", "float32", [(40, 7)], "three_batch_axes"),
    KernelCall("orgqr", "complex64", [(40, 7), (7,)], "conjugated"),
    KernelCall("orgqr", "float64", [(40, 7), (7,)], "three_batch_axes"),
    *in_each_dtype("qr", lambda n: [(n, n)], (33, 33, 33, 33), "vendor"),
    KernelCall("solve", "complex64", [(33, 33), (33, 2)], route="vendor"),
    KernelCall("cholesky", "float32", [(33, 33)], route="vendor"),
]

# The calls whose speed we publish.
HEADLINE = [
    KernelCall(name, dtype, [(n, n), *others])
    for dtype, sizes in (
        ("float32", (3, 4, 8, 16, 32)),
        ("float64", (4, 8, 32)),
        ("complex64", (4, 8, 32)),
    )
    for n in sizes
    for name, others in (
        ("inv", []),
        ("slogdet", []),
        ("cholesky", []),
        ("solve", [(n, 1)]),
        ("matmul", [(n, n)]),
        ("qr", []),
    )
]
