"""A script for compute-sanitizer: every kernel of a dtype, on batches that leave a warp ragged."""

import sys

import pytest
import torch

from xla_linalg import linalg
from xla_linalg_backends.torch import BACKEND

from ..kernels.spread import SPREAD, in_each_dtype
from ..support import targets


def square(n):
    return [(n, n)]


# With the spread, these reach each team and each place that it may keep its matrix in.
WITH_VECTORS = [
    call
    for name in ("eigh", "svd", "eig")
    for sizes in ((15, 15, 15, 11), (37, 37, 37, 37), (245, 173, 173, 123))
    for call in in_each_dtype(name, square, sizes, "blocks")
    if name != "eig" or call.shapes[0][0] <= 128
]
CALLS = [
    *SPREAD,
    *WITH_VECTORS,
    *in_each_dtype("eigvalsh", square, (245, 173, 173, 123), "blocks"),
    *in_each_dtype("eigvalsh", square, (30, 25, 19, 17)),
]


def counts(call):
    """The routing tells a few matrices from a crowd."""
    return (3, 531) if max(call.shapes[0]) <= 32 else (3,)


def run_all(dtype):
    for call in (call for call in CALLS if call.dtype == dtype):
        with (
            pytest.MonkeyPatch.context() as patch,
            targets.activated(f"torch-cuda-{call.route}", patch, None) as target,
        ):
            for count in counts(call):
                for y in call.run(target, call.operands(count, "cuda")):
                    y.cpu()  # initcheck reports a copy of what no kernel wrote.
        print(call, *{x.source.entry for x in target.launched if x != targets.VENDOR_CALL})


def overrun():
    short = torch.empty(4, 4, 4, device="cuda")
    BACKEND.allocator = lambda shape, dtype, device: lambda: short
    linalg.inv(torch.ones(5, 4, 4, device="cuda")).cpu()


if __name__ == "__main__":
    overrun() if sys.argv[1] == "overrun" else run_all(sys.argv[1])
