"""Reads and writes recordings."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import wavfile

from .._arguments import UsageError
from ._stft import BLOCK


def read(path: Path) -> tuple[int, NDArray[np.float64]]:
    """Return the sampling rate and the (channel, sample) array, with full scale at 1."""
    try:
        rate, samples = wavfile.read(path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    # SciPy raises the last two for a header that is cut short or has no data after it.
    except (ValueError, struct.error, UnboundLocalError) as error:
        raise UsageError(f"{path} is not a readable WAV file: {error}") from None
    if samples.ndim == 1:
        raise UsageError(f"{path} has one channel, but a beamformer needs at least two.")
    if len(samples) < BLOCK:
        raise UsageError(f"{path} is too short: it has {len(samples)} samples, and needs {BLOCK}.")
    if not np.isfinite(samples).all():
        raise UsageError(f"{path} has samples that are NaN or infinite.")
    signals = samples.T.astype(np.float64)
    if samples.dtype.kind == "f":
        return rate, signals
    full_scale = 2.0 ** (8 * samples.itemsize - 1)
    return rate, signals / full_scale - (samples.dtype.kind == "u")  # 8-bit WAV is unsigned.


def write(path: Path, rate: int, signal: NDArray[Any]) -> None:
    with path.open("xb") as file:
        wavfile.write(file, rate, signal.astype(np.float32))
