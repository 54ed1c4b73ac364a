"""Tells two spirals apart, with eigenvalues as the only nonlinearity.

python examples/eigenvalue_activations.py
"""

import math

import torch
from torch import Tensor, nn

from xla_linalg import linalg


class Eigenvalues(nn.Module):
    """Maps features linearly to a symmetric matrix, and returns its eigenvalues."""

    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.entries = nn.Sequential(
            nn.Linear(features, size * size), nn.Unflatten(-1, (size, size))
        )

    def forward(self, x: Tensor) -> Tensor:
        matrices = self.entries(x)
        values: Tensor = linalg.eigvalsh(matrices + matrices.mT)
        return values


def spirals(count: int, device: str) -> tuple[Tensor, Tensor]:
    """Return points on two arms of one and a half turns, and the arm of each."""
    arms = torch.randint(2, (count,), device=device)
    radii = 0.3 + 2.7 * torch.rand(count, device=device)
    points = torch.view_as_real(torch.polar(radii, math.pi * (radii + arms)))
    return points + 0.05 * torch.randn_like(points), arms


def train(device: str, steps: int = 300) -> tuple[float, float]:
    """Return the accuracy on unseen points, before and after."""
    torch.manual_seed(0)
    model = nn.Sequential(Eigenvalues(2, 10), nn.Linear(10, 2)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    test_points, test_arms = spirals(2000, device)

    @torch.no_grad()
    def accuracy() -> float:
        return float((model(test_points).argmax(-1) == test_arms).float().mean())

    before = accuracy()
    for _ in range(steps):
        points, arms = spirals(128, device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), arms).backward()
        optimizer.step()
    return before, accuracy()


if __name__ == "__main__":
    before, after = train("cuda" if torch.cuda.is_available() else "cpu")
    print(f"Accuracy on unseen points: {before:.1%} before training, {after:.1%} after")
