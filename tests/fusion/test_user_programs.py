"""Programs as users write them, against their plain form."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal

from xla_linalg import explain, fuse
from xla_linalg_backends.cpu.fused.launch import FusedKernels

from ..support import targets
from ..support.families import gaussian, well_conditioned
from .comparison import generated_sources

TARGETS = ["torch-cpu-simd", "torch-cuda-kernels"]
pytestmark = pytest.mark.filterwarnings("error:fuse")
la = torch.linalg


def smoother(seen, motion, drift, noise):
    mean, cov, filtered = seen.new_zeros(len(seen), 4), drift.expand(len(seen), 4, 4), []
    for y in seen.unbind(1):
        mean, cov = mean @ motion.T, motion @ cov @ motion.T + drift
        gain = la.solve(cov[:, :2, :2] + noise, cov[:, :2]).mT
        mean = mean + (gain @ (y - mean[:, :2]).unsqueeze(-1)).squeeze(-1)
        cov = cov - gain @ cov[:, :2]
        filtered.append((mean, cov))
    for earlier, cov in filtered[-2::-1]:
        gain = la.solve(motion @ cov @ motion.T + drift, motion @ cov).mT
        mean = earlier + torch.einsum("bij,bj->bi", gain, mean - earlier @ motion.T)
    return mean


def mixture(x, means, entries, logits):
    factors = entries.new_zeros(len(entries), 3, 3)
    rows, columns = torch.tril_indices(3, 3)
    factors[:, rows, columns] = entries
    logarithms = factors.diagonal(dim1=1, dim2=2).sum(-1)
    factors.diagonal(dim1=1, dim2=2).exp_()
    white = la.solve_triangular(factors, (x[:, None] - means)[..., None], upper=False)
    parts = logits.log_softmax(0) - white.square().sum((-2, -1)) / 2 - logarithms
    return -torch.logsumexp(parts, 1).mean()


def elastic_energy(corners, moved):
    edges = corners[:, 1:] - corners[:, :1]
    strain = la.solve(edges, 1e-3 * (moved[:, 1:] - moved[:, :1])).mT
    strain = strain + torch.eye(3).to(strain)
    return la.det(edges).abs() * (strain.square().sum((1, 2)) - 2 * la.det(strain).log())


def triangulation(cameras, pixels):
    rows = (pixels[..., None] * cameras[:, 2:3] - cameras[:, :2]).flatten(1, 2)
    point = la.svd(rows, full_matrices=False).Vh[:, -1]
    return point[:, :3] / point[:, 3:]


def log_density(x, mean, factor):
    return MultivariateNormal(mean, scale_tril=factor, validate_args=False).log_prob(x)


def projection(image, camera):
    points = image.reshape(-1, 3) @ camera.T
    return points[:, :2] * points[:, 2:]


def by_class(x, roots):
    return (roots[x.argmax(-1)] @ x[..., None]).square()


def assembled_forces(points, moved, cells):
    corners = points[cells]
    edges = corners[:, 1:] - corners[:, :1]
    inverse = la.inv(edges)
    slopes = torch.cat([-inverse.sum(-1, keepdim=True), inverse], -1)
    forces = slopes.mT @ slopes @ moved[cells] * la.det(edges).abs()[:, None, None]
    return torch.zeros_like(points).index_add(0, cells.reshape(-1), forces.reshape(-1, 3))


def probit(x, first, second, cov):
    features = torch.nn.functional.gelu(x @ first) @ second
    scores = features.sum(-1) / torch.einsum("bi,bij,bj->b", features, cov, features).sqrt()
    scores[scores < 0] *= 0.5
    best = torch.zeros_like(features).scatter_(1, features.argmax(1, keepdim=True), 1.0)
    return best * torch.erf(scores)[:, None]


def process_noise(rates, inputs):
    """Van Loan's discretisation, scaled by the batch's mean as a training loss may be."""
    top = torch.cat([-rates, inputs @ inputs.mT], -1)
    whole = la.matrix_exp(0.1 * torch.cat([top, torch.cat([0 * rates, rates.mT], -1)], -2))
    traces = (whole[:, 2:, 2:].mT @ whole[:, :2, 2:]).diagonal(dim1=1, dim2=2)
    return ((traces - traces.mean(0)) / 3).square()


def _normal(*shapes):
    return [gaussian(shape, "float64", seed) for seed, shape in enumerate(shapes)]


# The inputs, and the launches forward and backward, with the second passes of sums.
PROGRAMS = {
    smoother: (
        [*_normal((37, 3, 2), (4, 4)), *(well_conditioned((n, n), "float64", n) for n in (4, 2))],
        4,
    ),
    mixture: (_normal((37, 3), (4, 3), (4, 6), (4,)), 5),
    elastic_energy: (_normal((37, 4, 3), (37, 4, 3)), 2),
    triangulation: (_normal((3, 3, 4), (37, 3, 2)), 3),
    log_density: ([*_normal((37, 3), (3,)), np.tril(np.ones((3, 3))) + np.eye(3)], 3),
    projection: (_normal((8, 30, 30, 3), (3, 3)), 3),
    assembled_forces: ([*_normal((50, 3), (50, 3)), np.arange(280).reshape(70, 4) * 7 % 50], 6),
    probit: ([*_normal((37, 5), (5, 8), (8, 3)), well_conditioned((37, 3, 3), "float64")], 3),
    process_noise: (_normal((37, 2, 2), (37, 2, 1)), 6),
    by_class: (_normal((37, 3), (3, 3, 3)), 3),
}


def with_batch(function, count):
    return [x[:count] if len(x) == 37 else x for x in PROGRAMS[function][0]]


def check(target, function, count=37):
    def derivatives(function):
        tensors = [*map(target.put, arrays)]
        leaves = [x.requires_grad_() for x in tensors if x.is_floating_point()]
        y = function(*tensors)
        weights = target.put(gaussian(y.shape, "float64", 9))
        return y, *torch.autograd.grad(y, leaves, weights)

    arrays, launches = with_batch(function, count), PROGRAMS[function][1]
    found = derivatives(fuse(function))
    assert 0 < len(target.launched) <= launches
    torch.testing.assert_close(found, derivatives(function))


@pytest.mark.parametrize("function", PROGRAMS)
def test_values_and_gradients(target, function):
    check(target, function)


@targets.only(["torch-host-kernels"])
@pytest.mark.parametrize("function", [mixture, triangulation])
def test_in_generated_kernels(target, function):
    check(target, function)


@pytest.mark.parametrize("function", [log_density, projection, by_class])
def test_a_shared_operand_adds_only_the_second_pass(function):
    passes = generated_sources(lambda *xs: (function(*xs),), PROGRAMS[function][0], (0, 1, 2))
    assert [[x.entry.split("_")[2] for x in own] for own in passes] == [
        ["fused"],
        ["fused", "batch"],
    ]


@pytest.mark.parametrize("function", [log_density, process_noise])
def test_a_short_batch_compiles_nothing(function):
    def sources(count):
        def loss(*xs):
            return (function(*xs).sum() * (1 / len(xs[0])) + 2,)

        return generated_sources(loss, with_batch(function, count), (0, 1, 2))

    assert sources(1) == sources(2) == sources(3) == sources(37)


@targets.only(["torch-host-kernels", "torch-cuda-kernels"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_short_batch_has_its_own_size_in_the_kernels_of_a_long_one(target, count):
    def shifted(x, means):
        return (x @ means.mT).sin().sum() / (len(x) + 1) + 2

    given = [target.put(x).requires_grad_() for x in with_batch(mixture, count)]
    for function, tensors in ((mixture, given), (shifted, given[:2])):
        found, expected = fuse(function)(*tensors), function(*tensors)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(y, tensors) for y in (found, expected)))


BEYOND_THE_BATCH_AXIS = {
    "columns": (1, lambda x, a: la.solve(a, x.mT[None])),
    "shared matrix": (3, lambda x, a: la.svdvals(x).sum() * a),
    "factors": (1, lambda x, a: la.pinv(x).mT[..., None] * a),
    "pairs": (1, lambda x, a: (x[:, None] * la.det(a)[:, None]).sin().sum() + 1.5),
    "flat pairs": (1, lambda x, a: (x[:, None] * x).reshape(-1, 3).sum(0) * a),
}


@pytest.mark.parametrize("name", BEYOND_THE_BATCH_AXIS)
def test_a_short_batch_that_is_also_a_side_or_comes_twice(target, name, monkeypatch):
    monkeypatch.setattr(FusedKernels, "compiles", True)  # The CPU then plans as a GPU does.
    count, function = BEYOND_THE_BATCH_AXIS[name]
    arrays = gaussian((count, 3), "float64", 0), gaussian((count, 3, 3), "float64", 1)
    tensors = [target.put(x).requires_grad_() for x in arrays]
    found, expected = fuse(function)(*tensors), function(*tensors)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), tensors) for y in (found, expected)))


@targets.only(["torch-host-kernels"])
def test_the_longer_trace_leaves_nothing_behind(target):
    last = SimpleNamespace(count=1)

    @fuse
    def note(x):
        last.count = len(x)
        return x + x

    assert note(torch.ones(1)).tolist() == [2]
    assert last.count == 1


@targets.only(["torch-host-kernels"])
def test_explain_counts_an_addition_by_index(target):
    plan = explain(fuse(assembled_forces), *map(target.put, PROGRAMS[assembled_forces][0]))
    assert any(reason.startswith("add_at") for reason in plan.splits)
