"""Learns the masks of an MVDR beamformer, through its solve, on simulated spectra.

python examples/mvdr_beamformer.py

Spectra have the axes (recording, bin, microphone, frame). Bin 0 is silent, as after a high-pass
filter, so its noise covariance is singular in every step.
"""

import torch
from torch import Tensor, nn

from xla_linalg import fuse, linalg

BINS, MICROPHONES, FRAMES = 16, 4, 64


def simulate(count: int, device: str) -> tuple[Tensor, Tensor]:
    """Return a target that comes in bursts, and its mixture with a steady interferer and noise."""

    def gaussian(rows: int, columns: int) -> Tensor:
        return torch.randn(count, BINS, rows, columns, dtype=torch.complex64, device=device)

    def from_a_random_direction(source: Tensor) -> Tensor:
        return gaussian(MICROPHONES, 1).sgn() * source

    bursts = torch.rand(count, 1, 1, FRAMES, device=device) < 0.25
    target = from_a_random_direction(2 * bursts * gaussian(1, FRAMES))
    rest = from_a_random_direction(gaussian(1, FRAMES)) + 0.1 * gaussian(MICROPHONES, FRAMES)
    passed = (torch.arange(BINS, device=device) > 0)[:, None, None]
    return passed * target, passed * (target + rest)


@fuse  # On a GPU this is one kernel, and so is its gradient.
def beamform(target: Tensor, noise: Tensor, mixture: Tensor) -> Tensor:
    """Filter the mixture, given the covariances of the target and of the noise."""
    ratio, info = linalg.solve_ex(noise, target)
    # Mask before anything else touches the result. A failed bin then gets a gradient of exactly
    # zero, which solve_ex passes on as zero.
    identity = torch.eye(MICROPHONES, device=mixture.device)
    ratio = torch.where((info == 0)[..., None, None], ratio, identity)

    weights = ratio[..., :1] / linalg.trace(ratio)[..., None, None]
    estimate: Tensor = linalg.matmul(weights.mH, mixture)[..., 0, :]
    return estimate


class Beamformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.masks = nn.Sequential(nn.Linear(BINS, 32), nn.ReLU(), nn.Linear(32, 2), nn.Sigmoid())

    def forward(self, mixture: Tensor) -> Tensor:
        """Estimate the target as microphone 0 hears it."""
        levels = mixture.abs().square().mean(-2).log1p()
        masks = self.masks(levels.mT)[:, None, None]
        target, noise = (linalg.matmul(mixture * mask, mixture.mH) for mask in masks.unbind(-1))
        return beamform(target, noise, mixture)


def decibels(estimate: Tensor, target: Tensor) -> Tensor:
    """Return the ratio of the target's power to that of the error."""
    wanted = target[..., 0, :]
    return 10 * (wanted.abs().square().sum() / (estimate - wanted).abs().square().sum()).log10()


def train(device: str, steps: int = 100) -> tuple[float, float]:
    """Return the signal to distortion ratio on unseen recordings, before and after."""
    torch.manual_seed(0)
    model = Beamformer().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    test_target, test_mixture = simulate(32, device)

    @torch.no_grad()
    def quality() -> float:
        return float(decibels(model(test_mixture), test_target))

    before = quality()
    for _ in range(steps):
        target, mixture = simulate(4, device)
        optimizer.zero_grad()
        (-decibels(model(mixture), target)).backward()
        optimizer.step()
    return before, quality()


if __name__ == "__main__":
    before, after = train("cuda" if torch.cuda.is_available() else "cpu")
    print(f"Signal to distortion ratio: {before:.1f} dB before training, {after:.1f} dB after")
