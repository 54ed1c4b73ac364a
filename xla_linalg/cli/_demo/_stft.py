"""Between samples and blocks of spectra."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import ShortTimeFFT

FRAME = 512  # samples
HOP = FRAME // 2
FRAMES_PER_BLOCK = 8
BLOCK = FRAMES_PER_BLOCK * HOP  # samples

_TRANSFORM = ShortTimeFFT.from_window("hann", fs=1, nperseg=FRAME, noverlap=FRAME - HOP)


def analyse(signals: NDArray[Any]) -> NDArray[np.complex64]:
    """Turn (channel, sample) into (bin, block, channel, frame)."""
    blocks = -(-_TRANSFORM.p_max(signals.shape[-1]) // FRAMES_PER_BLOCK)
    # Silence fills the last block.
    padded = np.pad(signals, ((0, 0), (0, BLOCK)))
    spectra = _TRANSFORM.stft(padded, p1=blocks * FRAMES_PER_BLOCK)
    spectra = spectra.reshape(*spectra.shape[:2], blocks, FRAMES_PER_BLOCK)
    return np.ascontiguousarray(np.moveaxis(spectra, 0, 2), dtype=np.complex64)


def synthesise(spectra: NDArray[Any], samples: int) -> NDArray[Any]:
    """Turn one channel's (bin, block, frame) back into samples."""
    return np.asarray(_TRANSFORM.istft(spectra.reshape(len(spectra), -1), k1=samples))
