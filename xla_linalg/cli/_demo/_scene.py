"""A simulated recording: a line of microphones, a target, and a louder interferer that moves."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ._stft import FRAME

RATE = 16_000
_POSITIONS = 0.04 * np.arange(4)  # metres
_SPEED_OF_SOUND = 343.0
_TARGET_DEGREES = 20  # from broadside
_INTERFERER_DEGREES = (-50, -20, 70, -35, -70)  # It stays as long at each.
_INTERFERER_LEVEL = 3.0  # amplitudes, relative to the target's
_SENSOR_NOISE_LEVEL = 0.03
_OVERALL_LEVEL = 0.02


class Scene(NamedTuple):
    target: NDArray[Any]  # (microphone, sample)
    disturbance: NDArray[Any]  # the interferer and the sensors' noise
    steering: NDArray[np.complex64]  # the target's, from the geometry


def simulate(seconds: float = 50, seed: int = 0) -> Scene:
    random = np.random.default_rng(seed)
    stay = int(seconds * RATE / len(_INTERFERER_DEGREES))
    interferer = np.hstack([_heard(_babble(random, stay), at) for at in _INTERFERER_DEGREES])
    target = _heard(_babble(random, interferer.shape[1]), _TARGET_DEGREES)
    noise = random.standard_normal(target.shape)
    return Scene(
        _OVERALL_LEVEL * target,
        _OVERALL_LEVEL * (_INTERFERER_LEVEL * interferer + _SENSOR_NOISE_LEVEL * noise),
        _delays(FRAME, _TARGET_DEGREES).T.astype(np.complex64, order="C"),
    )


def _babble(random: np.random.Generator, samples: int) -> NDArray[Any]:
    """Return noise of unit power in the band of speech, that swells and fades like syllables."""
    hertz = fft.rfftfreq(samples, 1 / RATE)
    band = (hertz > 300) / np.hypot(1, hertz / 1500)
    noise = fft.irfft(band * fft.rfft(random.standard_normal(samples)), samples)
    syllables = np.arange(0, samples, RATE // 5)
    source = noise * np.interp(np.arange(samples), syllables, random.random(len(syllables)))
    return np.asarray(source / source.std())


def _heard(source: NDArray[Any], degrees: float) -> NDArray[Any]:
    """Delay the whole signal for each microphone, so that the model is not the beamformer's."""
    return np.asarray(fft.irfft(fft.rfft(source) * _delays(len(source), degrees), len(source)))


def _delays(samples: int, degrees: float) -> NDArray[Any]:
    """Return a plane wave's phase at each microphone and each frequency of an FFT."""
    seconds = _POSITIONS * np.sin(np.radians(degrees)) / _SPEED_OF_SOUND
    return np.asarray(np.exp(-2j * np.pi * np.outer(seconds, fft.rfftfreq(samples, 1 / RATE))))
