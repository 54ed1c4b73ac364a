"""The minimum-variance distortionless-response beamformer, for any library's arrays.

Spectra have the axes (bin, block, microphone, frame), and steering vectors (bin, microphone).
"""

from xla_linalg_backends.core.types import Array

from ... import namespace

_NEIGHBOURS = 4  # A covariance spans this many blocks on each side of its own.
_LOADING = 1e-4  # relative to the power in the bin and block
_SILENCE = 1e-20  # power, in a recording whose peak is about 1


def covariances(spectra: Array) -> Array:
    """Return a positive definite spatial covariance for each bin and block."""
    xp = namespace(spectra)
    own = xp.matmul(spectra, xp.conj(spectra).mT)
    total = xp.asarray(own, copy=True)
    for shift in range(1, _NEIGHBOURS + 1):
        total[:, shift:] += own[:, :-shift]
        total[:, :-shift] += own[:, shift:]
    # The weights do not depend on the scale, so a silent bin may become the loading alone.
    power = xp.real(xp.linalg.trace(total))[..., None, None] + _SILENCE
    identity = xp.eye(own.shape[-1], dtype=own.dtype, device=own.device)
    return total / power + _LOADING * identity


def dominant_direction(spectra: Array) -> Array:
    """Estimate the steering vectors of the source that is the loudest in each bin."""
    xp = namespace(spectra)
    overall = xp.sum(xp.matmul(spectra, xp.conj(spectra).mT), axis=1)
    return xp.linalg.eigh(overall).eigenvectors[..., -1]


def right_hand_sides(covariance: Array, steering: Array) -> Array:
    """Repeat the steering vectors for each block. We would broadcast, but CuPy's solve cannot."""
    xp = namespace(steering)
    return xp.tile(steering[:, None, :, None], (1, covariance.shape[1], 1, 1))


def weights(covariance: Array, steering: Array) -> Array:
    """Return the weights of least output power that keep the target as microphone 0 hears it."""
    xp = namespace(covariance)
    solution = xp.linalg.solve(covariance, steering)
    response = xp.matmul(xp.conj(steering).mT, solution)
    return solution * xp.conj(steering[..., :1, :]) / response


def apply(weights: Array, spectra: Array) -> Array:
    xp = namespace(spectra)
    return xp.matmul(xp.conj(weights).mT, spectra)[..., 0, :]
