"""Reads and writes recordings."""

import io
import struct
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import wavfile

from .._arguments import UsageError
from ._riff import check_header
from ._stft import BLOCK

_SILENT = 1e-3  # of the loudest channel's range, which a dead microphone's noise stays under


def read(path: Path) -> tuple[int, NDArray[np.float64]]:
    """Return the sampling rate and the (channel, sample) array, with full scale at 1."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    try:
        check_header(content)
        with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
            rate, samples = wavfile.read(io.BytesIO(content))
    # SciPy raises the last three for wrong sizes in the 64-bit form of the header.
    except (ValueError, OverflowError, UnboundLocalError, struct.error) as error:
        raise UsageError(f"{path} is not a readable WAV file: {error}") from None
    if samples.ndim == 1:
        raise UsageError(f"{path} has one channel, but a beamformer needs at least two.")
    if len(samples) < BLOCK:
        raise UsageError(f"{path} is too short: it has {len(samples)} samples, and needs {BLOCK}.")
    if not np.isfinite(samples).all():
        raise UsageError(f"{path} has samples that are NaN or infinite.")
    signals = samples.T.astype(np.float64)
    levels = np.ptp(signals, axis=1)
    if levels[0] <= _SILENT * levels.max():
        raise UsageError(
            f"the first channel of {path} is silent. The result is the source as that microphone "
            "hears it, so put one that works first."
        )
    if samples.dtype.kind == "f":
        return rate, signals
    full_scale = 2.0 ** (8 * samples.itemsize - 1)
    return rate, signals / full_scale - (samples.dtype.kind == "u")  # 8-bit WAV is unsigned.


def write(path: Path, rate: int, signal: NDArray[Any]) -> None:
    with path.open("xb") as file:
        wavfile.write(file, rate, signal.astype(np.float32))
