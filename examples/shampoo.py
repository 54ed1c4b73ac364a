"""Trains a small network with Shampoo, whose inverse roots are one call of `foreach`.

python examples/shampoo.py
"""

from collections.abc import Sequence
from itertools import repeat

import torch
from torch import Tensor, nn

from xla_linalg import foreach, linalg


class Shampoo:
    """Whitens each gradient G from both sides, with running sums of G G^T and G^T G."""

    def __init__(self, weights: Sequence[Tensor], rate: float, decay: float = 0.9) -> None:
        self.weights, self.rate, self.decay = weights, rate, decay
        self.sums = [w.new_zeros(n, n) for w in weights for n in w.shape]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        sides = [side for g in gradients for side in (g, g.mT)]
        for total, side in zip(self.sums, sides, strict=True):
            total.addmm_(side, side.mT, beta=self.decay)
        roots = foreach(linalg.powmh, self.sums, repeat(-0.25), floor=1e-6)
        for w, g, left, right in zip(self.weights, gradients, roots[::2], roots[1::2], strict=True):
            w -= self.rate * left @ g @ right


def network() -> nn.Module:
    first, second, last = (nn.Linear(*x, bias=False) for x in ((16, 48), (48, 48), (48, 8)))
    return nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), last)


def train(device: str, steps: int = 40) -> tuple[float, float]:
    """Return the share of another network's output that ours fails to match, before and after."""
    torch.manual_seed(0)
    model, teacher = network().to(device), network().to(device)
    x = torch.randn(512, 16, device=device)
    y = teacher(x).detach()
    weights = list(model.parameters())
    optimizer = Shampoo(weights, rate=0.05)

    def loss() -> Tensor:
        return nn.functional.mse_loss(model(x), y) / y.var()

    before = loss().item()
    for _ in range(steps):
        optimizer.step(torch.autograd.grad(loss(), weights))
    return before, loss().item()


if __name__ == "__main__":
    before, after = train("cuda" if torch.cuda.is_available() else "cpu")
    print(f"Unexplained variance: {before:.1%} before training, {after:.1%} after")
