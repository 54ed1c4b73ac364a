"""A served result is a fresh tensor."""

import pytest
import torch
from torch import linalg as la

from xla_linalg import accelerate

from ..support.families import gaussian

FRESH = {
    "matrix_norm": lambda x: la.matrix_norm(x),
    "spectral norm": lambda x: la.matrix_norm(x, 2),
    "solve": lambda x: la.solve(x, x[..., 0]),
    "lstsq": lambda x: la.lstsq(x, x[..., 0]).solution,
    "eigh": lambda x: la.eigh(x).eigenvectors,
}


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("name", FRESH)
def test_results_are_not_views(name, watched, device, any_size):
    x = torch.from_numpy(gaussian((2, 3, 3), "float32")).to(device).requires_grad_(watched)
    with accelerate("torch") as served:
        y = FRESH[name](x)
    assert served.calls.total() == 1
    y.detach_()  # A view refuses this.
