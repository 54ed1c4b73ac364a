"""A script for compute-sanitizer: every kernel of a dtype, on batches that leave a warp ragged."""

import sys

import pytest
import torch

from xla_linalg import fuse, linalg, namespace
from xla_linalg_backends.core.ops.spectral.gap_weights import GAP_WEIGHTS
from xla_linalg_backends.cuda import registry
from xla_linalg_backends.torch import BACKEND

from ..fusion.test_kernels_routines import banded, pivoted
from ..kernels.samples import ANY_BATCH, grid_samples, samples
from ..support import targets
from ..support.calls import outputs
from ..training.test_gap_weights import operands

LARGE = (linalg.svd, 24), (linalg.logm, 17)


def run_all(dtype):
    calls = {str(x): x for spec in registry.KERNELS for x in samples(spec, ANY_BATCH)}
    for call in [*(x for x in calls.values() if x.dtype == dtype), *grid_samples(dtype)]:
        if max(call.shapes[0]) <= 32:  # Enough for several warps of the smallest matrices
            call = call._replace(count=max(call.count, 37))
        with (
            pytest.MonkeyPatch.context() as patch,
            targets.activated(f"torch-cuda-{call.route}", patch, None) as target,
        ):
            for y in call.run(target, patch, "cuda:0"):
                y.cpu()  # initcheck reports a copy of what no kernel wrote.
        print(call, *{x.source.entry for x in target.launched if x != targets.VENDOR_CALL})
    if dtype == "float32":
        run_generated(dtype)


def run_generated(dtype):
    """These generated kernels keep matrices in memory, behind barriers of their own."""
    for function, n in ((linalg.matrix_exp, 7), (linalg.matrix_exp, 17), *LARGE):
        x = torch.eye(n, dtype=getattr(torch, dtype), device="cuda").repeat(5, 1, 1)
        results = outputs(function(x.requires_grad_()))
        torch.autograd.grad(results, x, [*map(torch.ones_like, results)])[0].cpu()
    arrays = [torch.from_numpy(x).cuda() for x in operands(33, 33, dtype, count=9)]
    BACKEND.run(GAP_WEIGHTS, *arrays, options=(True,))[0][0].cpu()
    pencil = torch.diag(torch.logspace(3, -3, 35)), torch.eye(35)
    linalg.eigvalsh_generalized(*(x.cuda().repeat(3, 1, 1) for x in pencil)).cpu()
    a, b = torch.randn(37, 7, 7, device="cuda"), torch.randn(37, 7, 2, device="cuda")
    for step in (pivoted, banded):
        fused = fuse(lambda *xs, step=step: step(namespace(*xs), *xs))
        fused(a, a @ a.mT + torch.eye(7, device="cuda"), b)[0].cpu()


def overrun():
    short = torch.empty(4, 4, 4, device="cuda")
    BACKEND.allocator = lambda shape, dtype, device: lambda: short
    linalg.inv(torch.ones(5, 4, 4, device="cuda")).cpu()


if __name__ == "__main__":
    overrun() if sys.argv[1] == "overrun" else run_all(sys.argv[1])
