import re
import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

from xla_linalg.cli._arguments import UsageError
from xla_linalg.cli._demo import _mvdr, _scene, _stft, _wav
from xla_linalg.cli._main import main

from ..support import targets

TONE = np.sin(np.arange(9000) * np.pi / 8)


@pytest.fixture(scope="module")
def scene():
    return _scene.simulate(seconds=5)


def decibels(signal, noise):
    return 10 * np.log10(np.sum(signal**2) / np.sum(noise**2))


def enhanced(samples, rate=16_000):
    wavfile.write("in.wav", rate, samples)
    assert main(["demo", "in.wav", "--output", "out.wav"]) == 0
    written_rate, result = wavfile.read("out.wav")
    assert (written_rate, result.shape) == (rate, samples.shape[:1])
    return result


def test_the_printed_gain_is_the_real_one(monkeypatch, capsys):
    monkeypatch.setattr(_scene, "simulate", partial(_scene.simulate, seconds=20))
    assert main(["demo", "--output", "out.wav"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"route +(avx512|avx2|baseline|cuda):solve", printed)
    # Summing four microphones gains 6 dB on noise, so more shows a null on the interferer. Removing
    # all of it would gain 40 dB, and the sum 6 more.
    assert 15 < float(re.search(r"gain +(\S+) dB", printed)[1]) < 46
    target = _scene.simulate().target[0]
    assert decibels(target, wavfile.read("out.wav")[1] - target) > 5  # It was -9.5 dB.


@targets.only(targets.without_jax(targets.ALL))  # It writes in place.
def test_the_weights_pass_the_target_and_stop_the_interferer(target, scene):
    spectra = target.put(_stft.analyse(scene.target + scene.disturbance)[::16])
    covariance = _mvdr.covariances(spectra)
    steering = _mvdr.right_hand_sides(covariance, target.put(scene.steering[::16]))
    weights = _mvdr.weights(covariance, steering)
    np.testing.assert_allclose(target.get(_mvdr.apply(weights, steering)), 1, atol=1e-3)
    disturbance = _stft.analyse(scene.disturbance)[::16]
    left = target.get(_mvdr.apply(weights, target.put(disturbance)))
    assert decibels(abs(disturbance[:, :, 0]), abs(left)) > 15


@pytest.mark.parametrize("samples", [_stft.BLOCK, _stft.BLOCK + 1, 2 * _stft.BLOCK - 255, 5000])
def test_the_transform_is_inverted(samples):
    signals = np.random.default_rng(0).standard_normal((2, samples))
    restored = _stft.synthesise(_stft.analyse(signals)[:, :, 1], samples)
    np.testing.assert_allclose(restored, signals[1], atol=1e-5)


def test_a_recording_is_cleaned_without_its_geometry(scene):
    noise = np.random.default_rng(1).normal(0, scene.target.std(), scene.target.shape)
    result = enhanced((scene.target + noise).T.astype(np.float32), rate=44_100)
    assert decibels(scene.target[0], result - scene.target[0]) > 3  # It was 0 dB.


@pytest.mark.parametrize(
    ("dtype", "zero", "full"),
    [("uint8", 128, 128), ("int16", 0, 2**15), ("int32", 0, 2**31), ("float32", 0, 1)],
)
def test_every_sample_format_has_full_scale_one(dtype, zero, full):
    signals = np.tile([[-1, 0.5], [0, 0.25]], _stft.BLOCK)
    wavfile.write("in.wav", 8000, (zero + full * signals.T).astype(dtype))
    np.testing.assert_array_equal(_wav.read(Path("in.wav"))[1], signals)


@pytest.mark.parametrize("level", [1e-30, 1e30])
def test_silence_and_a_dead_microphone_give_no_nan(level):
    samples = np.zeros((40_000, 3), np.float32)
    samples[:4000, :2] = level * np.sin(np.arange(4000) * np.pi / 8)[:, None]
    np.testing.assert_allclose(enhanced(samples), samples[:, 0], atol=0.01 * level)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (np.zeros(9000), "one channel"),
        (np.zeros((100, 2)), "too short"),
        (np.full((9000, 2), np.nan), "NaN"),
        (np.zeros((9000, 2)), "first channel of in.wav is silent"),
        (np.outer(TONE, [0, 1, 1]), "first channel of in.wav is silent"),
        (np.outer(TONE, [1e-5, 1]) + 0.1, "first channel of in.wav is silent"),
        ((128 + np.outer(TONE, [0, 100])).astype("uint8"), "first channel of in.wav is silent"),
    ],
)
def test_an_unusable_recording_is_refused(samples, cause, refused):
    wavfile.write("in.wav", 8000, samples)
    assert cause in refused("demo in.wav --output out.wav")
    assert not Path("out.wav").exists()


@pytest.mark.parametrize("length", [0, 6, 12, 30, 36, 42, 44, 20_044, 20_045])
def test_a_file_that_is_cut_short_is_refused(length, refused):
    wavfile.write("in.wav", 8000, np.zeros((9000, 2), np.int16))
    Path("in.wav").write_bytes(Path("in.wav").read_bytes()[:length])
    message = refused("demo in.wav --output out.wav")
    assert re.search("in.wav is not a readable WAV file: .*cut short", message)
    assert not Path("out.wav").exists()


def with_bytes(changes, dtype="int16"):
    wavfile.write("in.wav", 8000, np.outer(TONE, [100, 50]).astype(dtype))
    content = bytearray(Path("in.wav").read_bytes())
    for offset, new in changes.items():
        content[offset : offset + len(new)] = new
    Path("in.wav").write_bytes(content)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({0: b"OggS"}, "another format"),
        ({8: b"AVI "}, "another format"),
        ({4: bytes(4)}, "lists no samples"),
        ({36: b"JUNK"}, "lists no samples"),
        ({20: b"\x55\0"}, "neither PCM nor floating point"),
        ({22: bytes(2)}, "0 channels"),
        ({24: bytes(8)}, "0 Hz"),
        ({22: b"\x09\0"}, "4 bytes for 9 samples"),
        ({20: b"\x03\0"}, "4 bytes for 2 samples"),
        ({34: b"\x08\0"}, "of 8 bits"),
    ],
)
def test_a_foreign_header_is_refused(changes, cause, refused):
    with_bytes(changes)
    assert cause in refused("demo in.wav --output out.wav")
    assert not Path("out.wav").exists()


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_no_byte_of_a_header_leads_to_a_traceback(dtype):
    refusals = 0
    for offset, value in product(range(58), (0, 1, 3, 255)):
        with_bytes({offset: bytes([value])}, dtype)
        try:
            _wav.read(Path("in.wav"))
        except UsageError:
            refusals += 1
    assert refusals > 100


def test_a_streamed_file_need_not_state_its_size():
    with_bytes({4: b"\xff" * 4, 40: b"\xff" * 4})
    assert _wav.read(Path("in.wav"))[1].shape == (2, len(TONE))


def test_bad_paths_are_refused(refused):
    Path("notes.wav").write_text("These are not samples.")
    assert "not a readable WAV file" in refused("demo notes.wav")
    assert "cannot read missing.wav" in refused("demo missing.wav")
    assert "already exists" in refused("demo --output notes.wav")
    assert Path("notes.wav").read_text() == "These are not samples."


@pytest.mark.parametrize("name", targets.parameters(targets.GPU_KERNELS[:1]))
def test_the_demo_takes_our_kernel_on_a_gpu(name, fresh_process):
    printed = fresh_process("demo")
    assert "cuda:solve" in printed
    assert float(re.search(r"gain +(\S+) dB", printed)[1]) > 15


def test_without_the_extra_a_command_says_what_to_install(refused, monkeypatch):
    monkeypatch.delitem(sys.modules, "xla_linalg.cli._bench._command", raising=False)
    monkeypatch.setitem(sys.modules, "tqdm", None)
    assert "it needs tqdm. Install xla_linalg's bench extra." in refused("bench")
