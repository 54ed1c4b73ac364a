"""A script for compute-sanitizer: every kernel of a dtype, on batches that leave a warp ragged."""

import sys

import pytest
import torch

from xla_linalg import linalg
from xla_linalg_backends.cuda.specs import spectral
from xla_linalg_backends.torch import BACKEND

from ..kernels.spread import SPREAD, KernelCall, in_each_dtype
from ..support import targets


def square(n):
    return [(n, n)]


FEW = [
    *SPREAD,
    *(
        call
        for name in ("eigh", "svd", "eig")
        for sizes in ((15, 15, 15, 11), (37, 37, 37, 37))
        for call in in_each_dtype(name, square, sizes)
    ),
    *in_each_dtype("eigh", square, (33, 33, 33, 33), "vendor"),
]
# Some kernels take only so many matrices.
CROWDS = [
    *in_each_dtype("eigvalsh", square, (29, 25, 19, 17)),
    *(KernelCall(name, "float32", square(33)) for name in ("inv", "slogdet", "cholesky", "qr")),
    KernelCall("solve", "float64", [(33, 33), (33, 1)]),
]
IN_GLOBAL_MEMORY = [
    call
    for name in ("eigh", "eigvalsh", "svd")
    for call in in_each_dtype(name, square, (45, 45, 45, 45))
]


def run_each(calls, dtype, count=None):
    for call in (call for call in calls if call.dtype == dtype):
        ragged = count or (37 if max(call.shapes[0]) <= 32 else 3)
        with (
            pytest.MonkeyPatch.context() as patch,
            targets.activated(f"torch-cuda-{call.route}", patch, None) as target,
        ):
            for y in call.run(target, call.operands(ragged, "cuda")):
                y.cpu()  # initcheck reports a copy of what no kernel wrote.
        print(call, *{x.source.entry for x in target.launched if x != targets.VENDOR_CALL})


def run_all(dtype):
    run_each(FEW, dtype)
    run_each(CROWDS, dtype, count=531)
    # A matrix that is really too large for shared memory would take racecheck minutes.
    spectral.STATIC_BYTES = 2**20
    run_each(IN_GLOBAL_MEMORY, dtype)


def overrun():
    short = torch.empty(4, 4, 4, device="cuda")
    BACKEND.allocator = lambda shape, dtype, device: lambda: short
    linalg.inv(torch.ones(5, 4, 4, device="cuda")).cpu()


if __name__ == "__main__":
    overrun() if sys.argv[1] == "overrun" else run_all(sys.argv[1])
