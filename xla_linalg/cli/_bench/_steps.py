"""Whole steps, as users write them around small matrices. Each takes a namespace and arrays.

They spell out `matmul`, since without `fuse` the operator would be the library's own.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xla_linalg_backends.core.types import Array

_FRAMES = 400  # of each frequency


def _kalman(
    xp: Any, state: Array, spread: Array, measured: Array, dynamics: Array, q: Array, r: Array
) -> tuple[Array, ...]:
    """One step of many filters that share their dynamics. They measure 3 of their 6 states."""
    state = xp.matmul(dynamics, state)
    spread = xp.matmul(xp.matmul(dynamics, spread), dynamics.mT) + q
    observed = spread[..., :3, :]
    gain = xp.linalg.solve(observed[..., :3] + r, observed).mT
    return state + xp.matmul(gain, measured - state[..., :3, :]), spread - xp.matmul(gain, observed)


def _gaussian_loss(xp: Any, covariance: Array, x: Array) -> Array:
    """Return x^H C^-1 x + log det C."""
    quadratic = xp.sum(xp.conj(x) * xp.linalg.solve(covariance, x), axis=(-2, -1))
    return xp.real(quadratic) + xp.linalg.slogdet(covariance)[1]


def _spatial_likelihood(
    xp: Any, variances: Array, sources: Array, mixture: Array, loading: Array
) -> tuple[Array, ...]:
    """How well 3 sources explain 4 microphones, in each frequency and frame."""
    covariance = loading + xp.sum(sources * variances[..., None, None], axis=-3)
    return (_gaussian_loss(xp, covariance, mixture),)


def _mvdr(xp: Any, target: Array, interference: Array, mixture: Array) -> tuple[Array, ...]:
    """The power that a beamformer of 8 microphones lets through."""
    filters = xp.linalg.solve(interference, target)
    first = filters[..., :1] / xp.linalg.trace(filters)[..., None, None]
    return (xp.abs(xp.matmul(xp.conj(first.mT), mixture)[..., 0, 0]) ** 2,)


def _kabsch(xp: Any, before: Array, after: Array) -> tuple[Array, ...]:
    """The rotation that takes 16 points nearest to 16 others."""
    before = before - xp.mean(before, axis=-2, keepdims=True)
    after = after - xp.mean(after, axis=-2, keepdims=True)
    left, _, right = xp.linalg.svd(xp.matmul(after.mT, before))
    handedness = xp.sign(xp.linalg.det(xp.matmul(left, right)))
    last = left[..., 2:] * handedness[..., None, None]
    return (xp.matmul(xp.concat([left[..., :2], last], axis=-1), right),)


def _splat(
    xp: Any, axes: Array, lengths: Array, projection: Array, pixel: Array, low_pass: Array
) -> tuple[Array, ...]:
    """The density at a pixel of an ellipsoidal Gaussian, as a camera sees it."""
    factor = xp.matmul(projection, axes * lengths[..., None, :])
    footprint = xp.matmul(factor, factor.mT) + low_pass
    exponent = xp.matmul(pixel.mT, xp.matmul(xp.linalg.inv(footprint), pixel))[..., 0, 0]
    return (xp.exp(exponent * -0.5) / xp.sqrt(xp.linalg.det(footprint)),)


def _riemannian_distance(xp: Any, first: Array, second: Array) -> tuple[Array, ...]:
    """The square of the geodesic distance between two positive definite 8x8 matrices."""
    inverse_root = xp.linalg.inv(xp.linalg.cholesky(first))
    ratios = xp.linalg.eigvalsh(xp.matmul(xp.matmul(inverse_root, second), inverse_root.mT))
    return (xp.sum(xp.log(ratios) ** 2, axis=-1),)


def _gaussian_process(
    xp: Any, times: Array, decay: Array, samples: Array, jitter: Array
) -> tuple[Array, ...]:
    """The loss of a squared-exponential kernel on 32 samples."""
    lags = times[..., :, None] - times[..., None, :]
    return (_gaussian_loss(xp, jitter + xp.exp(-decay[..., None, None] * lags**2), samples),)


class Draw:
    """Seeded arrays in single precision."""

    def __init__(self, seed: int = 0) -> None:
        self._generator = np.random.default_rng(seed)

    def normal(self, *shape: int, complex_: bool = False) -> NDArray[Any]:
        parts = self._generator.standard_normal((*shape, 1 + complex_), np.float32)
        return parts.view(np.complex64 if complex_ else np.float32)[..., 0]

    def uniform(self, *shape: int) -> NDArray[Any]:
        return self._generator.random(shape, np.float32)

    def positive(self, *shape: int, spread: float = 0.3) -> NDArray[Any]:
        return np.asarray(np.exp(spread * self.normal(*shape)))

    def definite(self, *shape: int, complex_: bool = False) -> NDArray[Any]:
        """The last extent is the order of the matrices."""
        x = self.normal(*shape, n := shape[-1], complex_=complex_)
        return np.asarray(x @ np.conj(x.mT) / n + _identity(n))


def _identity(n: int, scale: float = 1, above: int = 0) -> NDArray[Any]:
    return scale * np.eye(n, k=above, dtype=np.float32)


def _spectra(draw: Draw, batch: int) -> Sequence[NDArray[Any]]:
    bins, frames = max(2, batch // _FRAMES), min(batch // 2, _FRAMES)
    return (
        draw.positive(bins, frames, 3, spread=1),
        draw.definite(bins, 1, 3, 4, complex_=True),
        draw.normal(bins, frames, 4, 1, complex_=True),
        _identity(4, 1e-3).astype(np.complex64),
    )


class Step(NamedTuple):
    function: Callable[..., tuple[Array, ...]]
    batch: int
    inputs: Callable[[Draw, int], Sequence[NDArray[Any]]]
    trained: tuple[int, ...]  # the arguments by which the sum of the first result is differentiated
    # It reads one triangle of them, so only the Hermitian part of a gradient is common to all ways.
    reads_triangles: bool = False


STEPS = {
    "kalman": Step(
        _kalman,
        100_000,
        lambda draw, batch: (
            draw.normal(batch, 6, 1),
            draw.definite(batch, 6),
            draw.normal(batch, 3, 1),
            _identity(6) + _identity(6, above=3),
            _identity(6, 0.01),
            draw.definite(batch, 3),
        ),
        (1, 3, 5),
    ),
    "spatial_likelihood": Step(_spatial_likelihood, 514 * _FRAMES, _spectra, (0, 1)),
    "mvdr": Step(
        _mvdr,
        102_800,
        lambda draw, batch: (
            draw.definite(batch, 8, complex_=True),
            draw.definite(batch, 8, complex_=True),
            draw.normal(batch, 8, 1, complex_=True),
        ),
        (0, 1),
    ),
    "kabsch": Step(
        _kabsch,
        100_000,
        lambda draw, batch: (draw.normal(batch, 16, 3), draw.normal(batch, 16, 3)),
        (0, 1),
    ),
    "splat": Step(
        _splat,
        1_000_000,
        lambda draw, batch: (
            draw.normal(batch, 3, 3),
            draw.positive(batch, 3),
            draw.normal(batch, 2, 3),
            draw.normal(batch, 2, 1),
            _identity(2, 0.3),
        ),
        (0, 1),
    ),
    "riemannian_distance": Step(
        _riemannian_distance,
        30_000,
        lambda draw, batch: (draw.definite(batch, 8), draw.definite(batch, 8)),
        (0, 1),
        reads_triangles=True,
    ),
    "gaussian_process": Step(
        _gaussian_process,
        10_000,
        lambda draw, batch: (
            draw.uniform(batch, 32),
            30 * draw.positive(batch),
            draw.normal(batch, 32, 1),
            _identity(32, 0.1),
        ),
        (1,),
    ),
}
