"""`xla-linalg demo`."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xla_linalg_backends.core.types import Array

from ... import explain, linalg
from .._bench._cases import CASES
from .._libraries import Library, backends, best_device
from .._timing import median_seconds
from . import _mvdr, _scene, _stft, _wav


def run(recording: Path | None, output: Path | None) -> int:
    if recording:
        scene = None
        rate, signals = _wav.read(recording)
    else:
        scene = _scene.simulate()
        rate, signals = _scene.RATE, scene.target + scene.disturbance
    channels, samples = signals.shape
    name = recording or "a simulated recording"
    print(f"MVDR beamformer on {name}: {channels} microphones, {samples / rate:.1f} s at {rate} Hz")

    library = next(backends(best_device()))
    peak = abs(signals).max() or 1.0  # Keeps the powers within single precision.
    spectra = library.put(_stft.analyse(signals / peak))
    covariance = _mvdr.covariances(spectra)
    direction = library.put(scene.steering) if scene else _mvdr.dominant_direction(spectra)
    steering = _mvdr.right_hand_sides(covariance, direction)
    weights = _mvdr.weights(covariance, steering)
    _report_solve(library, covariance, steering)

    def filtered(spectra: Array) -> NDArray[Any]:
        return _stft.synthesise(library.get(_mvdr.apply(weights, spectra)), samples)

    if scene:
        parts = (scene.target, scene.disturbance)
        before = _decibels(*(part[0] for part in parts))
        after = _decibels(*(filtered(library.put(_stft.analyse(part))) for part in parts))
        print(f"  SINR    {before:.1f} dB at microphone 0, {after:.1f} dB after the beamformer")
        print(f"  gain    {after - before:.1f} dB")
    if output:
        _wav.write(output, rate, peak * filtered(spectra))
        print(f"  wrote   {output}")
    elif recording:
        print("Add --output FILE.wav to hear the result.")
    return 0


def _report_solve(library: Library, covariance: Array, steering: Array) -> None:
    bins, blocks, n, _ = covariance.shape
    explanation = explain(linalg.solve, covariance, steering)
    print(f"  device  {library.device_name()}, through {library.name}")
    print(f"  solves  {bins * blocks:,} complex64 {n}x{n} systems: {bins} bins, {blocks} blocks")
    print(f"  route   {explanation.route} ({explanation.reason})")
    ours, theirs = (
        _warm_milliseconds(library, solve, covariance, steering)
        for solve in (linalg.solve, CASES["solve"].peers[library.name](library.module))
    )
    print(
        f"  time    {ours:.3f} ms, beside {theirs:.3f} ms for {library.name}'s own solve: "
        f"{theirs / ours:.1f}x its speed"
    )


def _warm_milliseconds(library: Library, function: Any, *operands: Array) -> float:
    call = library.blocking(function, *operands)
    call()
    return 1e3 * median_seconds(call, budget=0.1)


def _decibels(signal: NDArray[Any], noise: NDArray[Any]) -> float:
    return float(10 * np.log10(np.sum(signal**2) / np.sum(noise**2)))
