"""A script for compute-sanitizer: every kernel of a dtype, on batches that leave a warp ragged."""

import sys

import pytest
import torch

from xla_linalg import linalg
from xla_linalg_backends.cuda import registry
from xla_linalg_backends.torch import BACKEND

from ..kernels.samples import ANY_BATCH, grid_samples, samples
from ..support import targets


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


def overrun():
    short = torch.empty(4, 4, 4, device="cuda")
    BACKEND.allocator = lambda shape, dtype, device: lambda: short
    linalg.inv(torch.ones(5, 4, 4, device="cuda")).cpu()


if __name__ == "__main__":
    overrun() if sys.argv[1] == "overrun" else run_all(sys.argv[1])
