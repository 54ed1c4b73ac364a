"""A training step can be captured whole, and replayed on new data."""

import pytest
import torch

from xla_linalg import linalg

from ..support import targets
from ..training.cases import CASES

pytestmark = targets.only(["torch-cuda-kernels"])

# These take a spectrum, and so wait for the device: see test_graphs.py.
SPECTRAL = ("eig", "svd", "pinv", "lstsq", "norm-nuc", "matrix_norm-nuc", "matrix_norm-2")
SPECTRAL += ("matrix_norm--2", "cond-nuc", "cond--2")
SPECTRAL += ("polar", "nearest_rotation", "sqrtmh", "logmh", "expmh", "powmh")
SYNC_FREE = [case for case in CASES if not case.name.startswith(SPECTRAL) and case.name != "cond"]


def warm_up(gpu, step):
    gpu.synchronize()
    with gpu.stream():
        step()
    gpu.synchronize()


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("case", SYNC_FREE, ids=str)
def test_forward_and_backward_replay(target, gpu, case, dtype):
    static = case.tensors(target, dtype, requires_grad=False)

    def step():
        leaves = [x.detach().requires_grad_() for x in static]
        return torch.autograd.grad(case.loss(*leaves), leaves)

    warm_up(gpu, step)
    replay, gradients = gpu.capture(step)
    for x, new in zip(static, case.tensors(target, dtype, False, seed=5), strict=True):
        x.copy_(new)
    replay()
    torch.testing.assert_close(gradients, step())


def covariance_loss(log_gain, covariances):
    inverse, _, logabsdet = linalg.inv_slogdet(covariances * log_gain.exp())
    sound = logabsdet.isfinite()
    inverse = torch.where(sound[..., None, None], inverse, 0)
    return (torch.where(sound, logabsdet, 0) + linalg.trace(inverse).real).mean()


def covariances(count, seed):
    generator = torch.Generator("cuda").manual_seed(seed)
    x = torch.randn(count, 4, 8, dtype=torch.complex64, device="cuda", generator=generator)
    result = x @ x.mH / 8
    result[seed] = 0  # One matrix fails, in a different place each time.
    return result


def trainer(loss):
    log_gain = torch.zeros((), device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([log_gain], lr=0.01)

    def step(data):
        optimizer.zero_grad()
        loss(log_gain, data).backward()
        optimizer.step()

    return log_gain, step


def test_a_step_with_its_optimizer_replays(target, gpu):
    (log_gain, step), (expected, eager_step) = trainer(covariance_loss), trainer(covariance_loss)
    data = covariances(100_000, 0)
    warm_up(gpu, lambda: step(data))
    eager_step(data)
    target.launched.clear()
    replay, _ = gpu.capture(lambda: step(data))
    assert len(target.launched) == 3
    for seed in (1, 2, 3):
        data.copy_(covariances(100_000, seed))
        replay()
        eager_step(data)
    assert log_gain > 0
    torch.testing.assert_close(log_gain, expected)


def test_reduce_overhead_replays_our_kernels(target, gpu):
    torch.compiler.reset()
    compiled = torch.compile(covariance_loss, fullgraph=True, mode="reduce-overhead")
    (log_gain, step), (expected, eager_step) = trainer(compiled), trainer(covariance_loss)
    for seed in range(5):
        data = covariances(1000, seed)
        eager_step(data)
        target.launched.clear()
        torch.compiler.cudagraph_mark_step_begin()
        step(data)
    assert not target.launched  # By now a graph launches them, and Python does not.
    torch.testing.assert_close(log_gain, expected)
