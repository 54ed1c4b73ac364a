"""A call that reaches a kernel, with operands for it, and the launches that it plans."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

from xla_linalg import errstate, linalg
from xla_linalg_backends.core.dtypes import complex_of
from xla_linalg_backends.core.operation import DECLARED
from xla_linalg_backends.core.ops.strict import STRICT
from xla_linalg_backends.core.plan.call import ITERATIONS, TRIANGULAR
from xla_linalg_backends.cuda import turning
from xla_linalg_backends.cuda.launch_plan import Launcher
from xla_linalg_backends.cuda.tuning import eig
from xla_linalg_backends.torch import BACKEND

from ..support import targets
from ..support.calls import outputs
from ..support.devices import H100
from ..support.families import gaussian

VIEWS = {
    "dense": lambda x: x,
    "sliced": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "adjoint": lambda x: x.mT.contiguous().mH,
    "three_batch_axes": lambda x: torch.stack([x] * 4).unflatten(0, (2, 2)).transpose(0, 1),
}


class KernelCall(NamedTuple):
    name: str
    dtype: str
    shapes: list  # of one matrix of each operand
    view: str = "dense"
    options: Any = None
    route: str = "kernels"
    device: Any = H100  # that the choice of a kernel sees
    count: int = 3

    def __str__(self):
        shapes = ("x".join(map(str, shape)) for shape in self.shapes)
        words = [self.name, self.dtype, self.count, *shapes, self.view, self.route]
        return "-".join(map(str, [*words, self.device.shared_bytes, *(self.options or {}).items()]))

    def launches(self, launcher=None):
        """Make the call through the real routing, by default with a launcher that runs nothing."""
        with (
            pytest.MonkeyPatch.context() as patch,
            targets.activated(
                f"torch-host-{self.route}", patch, launcher or IdleLauncher()
            ) as target,
            errstate("nan"),  # Nothing writes the failure codes, so nothing may read them.
        ):
            patch.setattr(targets.LAPACK, IdleLapack)
            self.run(target, patch, "cpu")
        return [launch for launch in target.launched if launch != targets.VENDOR_CALL]

    def run(self, target, patch, where):
        kernels = BACKEND.kernels(where)
        launcher = SimpleNamespace(name="sample", device=self.device, bind=kernels.launcher.bind)
        launcher.bind_series = kernels.launcher.bind_series
        patch.setattr(BACKEND, "kernels", lambda device: replace(kernels, launcher=launcher))
        return self._outputs(target, self._operands(self.count, where))

    def _operands(self, count, device):
        """The second matrix fails."""
        arrays = [gaussian((count, *shape), self.dtype) for shape in self.shapes]
        n = self.shapes[0][-1]
        arrays[0][1] = np.nan
        if self.name in ("cholesky", "cholesky_update"):
            arrays[0] += 3 * n * np.eye(n)
        if self.name in ("eigh", "eigvalsh") and n <= 128:  # Every third takes Jacobi's method.
            arrays[0][2::3] *= np.outer(*[np.geomspace(1e-4, 1e4, n)] * 2)
        if self.name in ("svd", "svdvals", "lstsq"):  # Every third is sorted or factored again.
            arrays[0][2::3] *= np.geomspace(1e-4, 1, n)
        if self.name in TRIANGULAR:  # They take Schur forms, which are complex.
            shifted = (np.triu(x + 3 * n * np.eye(*x.shape[1:])) for x in arrays)
            arrays = [x.astype(complex_of(self.dtype)) for x in shifted]
        if self.name == "schur_where_marked":
            arrays[1] = np.arange(count, dtype="int32")[:, None] + 1
        if self.name in ITERATIONS:  # They converge for these.
            arrays = [x / (8 * n) + np.eye(*x.shape[1:], dtype=x.dtype) / 2 for x in arrays]
        if self.name in ("lu_solve", "ldl_solve"):
            arrays[1] = np.full((count, n), n, "int32")
        return [VIEWS[self.view](torch.from_numpy(x).to(device)) for x in arrays]

    def _outputs(self, target, arrays):
        if self.name.startswith("strict_"):  # Only `accelerate` calls these.
            return BACKEND.run(STRICT[self.name.removeprefix("strict_")], *arrays)[0]
        if self.name == "turn_vectors":
            turning.turn(BACKEND, arrays[:2], arrays[2].real.resolve_neg())
            return arrays[:2]
        if self.name == "schur_where_marked" and arrays[0].shape[-1] > eig.LARGEST:
            return []  # It exists only as a kernel.
        if self.name in ("schur_where_marked", *TRIANGULAR, *ITERATIONS):
            return BACKEND.run(DECLARED[f"{self.name}/0"], *arrays)[0]
        return outputs(getattr(linalg, self.name)(*arrays, **(self.options or {})))


class IdleLauncher(Launcher):
    def bind(self, launch):
        return lambda stream, pointers: None


class IdleLapack:
    def __init__(self, handles, backend, device):
        self.getrs = self.trsm = self.orgqr = lambda *arguments: None
        self.geqrf = lambda x: x[..., 0]
        self.getrf = self.potrf = lambda x: x[..., 0].real.int()
