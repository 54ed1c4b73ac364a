"""Other projects' torch models give the same outputs and gradients under `accelerate`."""

import gpytorch
import pytest
import torch

from xla_linalg import accelerate

from ..support import targets

pytestmark = pytest.mark.usefixtures("any_size")


def gaussian(*shape, dtype, device):
    generator = torch.Generator().manual_seed(len(shape))
    return torch.randn(*shape, dtype=dtype, generator=generator).to(device)


def assert_served_alike(step, function):
    expected = step()
    with accelerate("torch") as served:
        found = step()
    assert served.calls[function] > 0
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)


class Processes(gpytorch.models.ExactGP):
    def __init__(self, x, y):
        batch = x.shape[:1]
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood(batch_shape=batch))
        self.mean = gpytorch.means.ConstantMean(batch_shape=batch)
        self.kernel = gpytorch.kernels.RBFKernel(batch_shape=batch)

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def test_a_batch_of_gaussian_processes(device):
    x = gaussian(300, 12, 2, dtype=torch.float64, device=device)
    y = x.sum(-1).sin()

    def step():
        model = Processes(x, y).to(device, torch.float64)
        evidence = gpytorch.ExactMarginalLogLikelihood(model.likelihood, model)(model(x), y)
        gradients = torch.autograd.grad(evidence.sum(), list(model.parameters()))
        prediction = model.eval()(x[:, :3] + 0.5)
        return evidence, gradients, prediction.mean, prediction.variance

    assert_served_alike(step, "cholesky_ex")


# PyPI's torchaudio loads only beside a CUDA build of torch.
@pytest.mark.parametrize("device", [targets.parameter("torch-cuda-shipped")], indirect=True)
@pytest.mark.parametrize("solution", ["ref_channel", "stv_power"])
def test_torchaudios_mvdr(device, solution):
    mvdr = pytest.importorskip("torchaudio").transforms.MVDR(solution=solution)
    spectra = gaussian(8, 4, 257, 30, dtype=torch.complex128, device=device)
    logits = gaussian(8, 257, 30, dtype=torch.float64, device=device).requires_grad_()

    def step():
        enhanced = mvdr(spectra, logits.sigmoid(), (-logits).sigmoid())
        return enhanced, torch.autograd.grad(enhanced.abs().square().sum(), logits)

    assert_served_alike(step, "solve")
