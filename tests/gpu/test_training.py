"""A training step can be captured whole, and replayed on new data."""

from functools import partial

import pytest
import torch

from xla_linalg import linalg

from ..support import targets
from ..training.cases import CASES

pytestmark = targets.only(["torch-cuda-kernels"])


def warm_up(gpu, step):
    gpu.synchronize()
    with gpu.stream():
        step()
    gpu.synchronize()


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("case", CASES, ids=str)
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


def eigenvalue_loss(log_gain, covariances):
    return (linalg.eigvalsh(covariances * log_gain.exp()) - 3).square().mean()


def wide_covariances(count, seed):
    generator = torch.Generator("cuda").manual_seed(seed)
    x = torch.randn(count, 100, 100, device="cuda", generator=generator)
    return x @ x.mT / 100


each_workload = pytest.mark.parametrize(
    ("loss", "batch", "launches"),
    [
        (covariance_loss, partial(covariances, 100_000), 4),
        (eigenvalue_loss, partial(wide_covariances, 500), 1),
    ],
    ids=["inverses", "eigenvalues"],
)


def trainer(loss):
    log_gain = torch.zeros((), device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([log_gain], lr=0.01)

    def step(data):
        optimizer.zero_grad()
        loss(log_gain, data).backward()
        optimizer.step()

    return log_gain, step


@each_workload
def test_a_step_with_its_optimizer_replays(target, gpu, loss, batch, launches):
    (log_gain, step), (expected, eager_step) = trainer(loss), trainer(loss)
    data = batch(0)
    warm_up(gpu, lambda: step(data))
    eager_step(data)
    target.launched.clear()
    replay, _ = gpu.capture(lambda: step(data))
    assert len(target.launched) == launches
    for seed in (1, 2, 3):
        data.copy_(batch(seed))
        replay()
        eager_step(data)
    assert log_gain > 0
    torch.testing.assert_close(log_gain, expected)


@each_workload
def test_reduce_overhead_replays_our_kernels(target, gpu, loss, batch, launches):
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, mode="reduce-overhead")
    (log_gain, step), (expected, eager_step) = trainer(compiled), trainer(loss)
    for seed in range(5):
        data = batch(seed)
        eager_step(data)
        target.launched.clear()
        torch.compiler.cudagraph_mark_step_begin()
        step(data)
    assert not target.launched  # By now a graph launches them, and Python does not.
    torch.testing.assert_close(log_gain, expected)


def test_reduce_overhead_leaves_out_what_waits(target, gpu):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: linalg.svdvals(2 * x) + 1, mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(513, 513, device="cuda")
        torch.testing.assert_close(compiled(x), linalg.svdvals(2 * x) + 1)
