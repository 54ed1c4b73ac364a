"""Steps from several fields, beside those that the benchmark times."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import xla_linalg
from xla_linalg import linalg

from ..support.families import gaussian

STEPS = {}


class Step(NamedTuple):
    function: Callable  # takes a namespace and arrays
    dtype: str
    cores: tuple  # the shape of each operand in one problem. A lone number n: definite, of order n.
    shared: int  # so many of the last operands have no batch axis

    def __call__(self, *arrays):
        return self.function(xla_linalg.namespace(*arrays), *arrays)

    def arrays(self, count=37):
        arrays = []
        for place, core in enumerate(self.cores):
            batch = (count,) * (place < len(self.cores) - self.shared)
            if isinstance(core, int):
                x = gaussian((*batch, core, core), self.dtype, place)
                arrays.append(x @ x.mT.conj() / core + np.eye(core, dtype=self.dtype))
            else:
                arrays.append(gaussian((*batch, *core), self.dtype, place))
        return arrays


def step(dtype, *cores, shared=0):
    def register(function):
        STEPS[function.__name__] = Step(function, dtype, cores, shared)
        return function

    return register


def _eye(xp, n, like):
    return xp.eye(n, dtype=like.dtype, device=like.device)


@step("float32", (3, 6, 1), 6, (6, 6), 6, shared=2)
def rts_smoother(xp, means, cov, motion, drift):
    mean, smoothed = means[..., -1, :, :], cov
    for t in (1, 0):
        filtered = cov * (1 + t)
        predicted = motion @ filtered @ motion.mT + drift
        gain = linalg.solve(predicted, motion @ filtered).mT
        mean = means[..., t, :, :] + gain @ (mean - motion @ means[..., t, :, :])
        smoothed = filtered + gain @ (smoothed - predicted) @ gain.mT
    return mean, smoothed


@step("float64", (9, 1), 9, (4, 1), (4, 9), 4, shared=1)
def joseph_update(xp, mean, cov, seen, sensor, noise):
    factor, residual = linalg.cholesky(sensor @ cov @ sensor.mT + noise), seen - sensor @ mean
    gain = linalg.cholesky_solve(sensor @ cov, factor).mT
    keep = _eye(xp, 9, cov) - gain @ sensor
    white = linalg.solve_triangular(factor, residual, upper=False)
    evidence = xp.sum(white[..., 0] ** 2 / 2 + xp.log(linalg.diagonal(factor)), axis=-1)
    return mean + gain @ residual, keep @ cov @ keep.mT + gain @ noise @ gain.mT, evidence


@step("float32", (5,), (4, 5), (4, 5, 5), (4,))
def gaussian_mixture(xp, x, means, roots, logits):
    factor = linalg.cholesky(roots @ roots.mT + _eye(xp, 5, x))
    white = linalg.solve_triangular(factor, (x[..., None, :] - means)[..., None], upper=False)
    scores = logits - xp.sum(white[..., 0] ** 2 / 2 + xp.log(linalg.diagonal(factor)), axis=-1)
    top = xp.max(scores, axis=-1, keepdims=True)
    total = top + xp.log(xp.sum(xp.exp(scores - top), axis=-1, keepdims=True))
    return total[..., 0], xp.exp(scores - total)


@step("float64", (8, 3), (8, 3, 8), shared=1)
def hexahedron(xp, nodes, slopes):
    """The Laplacian's element matrix, from 8 points of quadrature."""
    jacobian = 0.05 * slopes @ nodes[..., None, :, :] + _eye(xp, 3, nodes)
    gradients = linalg.solve(jacobian, xp.broadcast_to(slopes, (*jacobian.shape[:-1], 8)))
    return (xp.einsum("...q,...qia,...qib->...ab", linalg.det(jacobian), gradients, gradients),)


@step("float32", (4, 3), 3, ())
def corotated_forces(xp, nodes, rest, stiffness):
    strain = (0.1 * (nodes[..., 1:, :] - nodes[..., :1, :]).mT + rest) @ linalg.inv(rest)
    volume = xp.log(linalg.det(strain))[..., None, None] * linalg.inv(strain).mT
    stress = stiffness[..., None, None] * (strain - linalg.polar(strain)[0]) + volume
    forces = -stress @ linalg.inv(rest).mT
    return (xp.concat([-xp.sum(forces, axis=-1, keepdims=True), forces], axis=-1),)


@step("complex64", 3, (3, 20), (3, 20))
def auxiva(xp, demixing, x, sources):
    rows = [demixing[..., k : k + 1, :] for k in range(3)]
    for k in range(3):
        cov = (x / (1 + xp.abs(sources[..., k : k + 1, :]))) @ xp.conj(x.mT) / 20
        w = linalg.solve(xp.concat(rows, axis=-2) @ cov, _eye(xp, 3, x)[:, k : k + 1])
        rows[k] = xp.conj(w.mT) / xp.sqrt(xp.real(xp.conj(w.mT) @ cov @ w))
    return (xp.concat(rows, axis=-2) @ x,)


@step("complex64", 6, 6, (6, 1))
def gev_beamformer(xp, speech, noise, x):
    best = linalg.eigh_generalized(speech, noise)[1][..., -1:]
    return (xp.abs(xp.conj(best.mT) @ x) ** 2,)


@step("float32", (12, 12), (12, 4), 12, 4, shared=2)
def lqr(xp, a, b, q, r):
    cost, a = q, a / 4
    for _ in range(3):
        gain = linalg.solve(r + b.mT @ cost @ b, b.mT @ cost @ a)
        cost = q + a.mT @ cost @ (a - b @ gain)
    return gain, cost


@step("float64", (4, 4), (4, 2), ())
def zero_order_hold(xp, a, b, interval):
    top = xp.concat([a, b], axis=-1)
    whole = xp.concat([top, xp.zeros_like(top[..., :2, :])], axis=-2)
    held = linalg.matrix_exp(whole * (0.2 * interval[..., None, None]))
    return held[..., :4, :4], held[..., :4, 4:]


@step("float32", (3, 2), (3, 3, 4), shared=1)
def triangulation(xp, pixels, cameras):
    rows = pixels[..., None] * cameras[:, 2:, :] - cameras[:, :2, :]
    point = linalg.svd(xp.reshape(rows, (*rows.shape[:-3], 6, 4)))[2][..., -1, :]
    return (point[..., :3] * point[..., 3:],)


@step("float32", (24, 6), (24, 1), ())
def gauss_newton(xp, jacobian, residuals, scale):
    weights = 1 / xp.sqrt(1 + (residuals * scale[..., None, None]) ** 2)
    return (linalg.lstsq(weights * jacobian, weights * residuals)[0],)


@step("float64", 5, 5)
def bures_distance(xp, a, b):
    root = linalg.sqrtmh(a)
    return (linalg.trace(a + b - 2 * linalg.sqrtmh(root @ b @ root)),)


@step("float32", (16, 3))
def surface_normal(xp, points):
    centred = points - xp.mean(points, axis=-2, keepdims=True)
    values, vectors = linalg.eigh(centred.mT @ centred)
    normal = vectors[..., 0]
    return xp.where(normal[..., 2:] < 0, -normal, normal), values[..., 0] / xp.sum(values, axis=-1)


@step("float32", (6, 6), (6, 6), (6, 6), shared=2)
def square_root_filter(xp, root, motion, drift):
    r = linalg.qr(xp.concat([(motion @ root).mT, xp.broadcast_to(drift, root.shape)], axis=-2))[1]
    return (r.mT * xp.sign(linalg.diagonal(r))[..., None, :],)
