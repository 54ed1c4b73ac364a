"""Times unmodified SciPy, scikit-learn and torchaudio code, without `accelerate` and with it.

python examples/accelerated_libraries.py [cpu|cuda] [rotation pca ridge mvdr4 mvdr8]
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter

import torch

import xla_linalg

Work = Callable[[], object]


def rotation(device: str) -> Work:
    from scipy.spatial.transform import Rotation

    noisy = torch.eye(3, device=device) + 0.05 * torch.randn(1_000_000, 3, 3, device=device)
    return lambda: Rotation.from_matrix(noisy)


def pca(device: str) -> Work:
    from sklearn.decomposition import PCA

    x = torch.randn(20_000, 500, device=device)
    return lambda: PCA(10, svd_solver="full").fit(x)


def ridge(device: str) -> Work:
    from sklearn.linear_model import Ridge

    x = torch.randn(20_000, 500, device=device)
    return lambda: Ridge(solver="svd").fit(x, x.sum(1))


def mvdr(device: str, microphones: int) -> Work:
    """The weights in each of 257 bins of 400 recordings."""
    from torchaudio.functional import mvdr_weights_souden

    spectra = torch.randn(2, 400, 257, microphones, 16, dtype=torch.complex64, device=device)
    speech, noise = spectra @ spectra.mH
    return lambda: mvdr_weights_souden(speech, noise, 0)


CASES: dict[str, tuple[Callable[[str], Work], str]] = {
    "rotation": (rotation, "scipy"),
    "pca": (pca, "sklearn"),
    "ridge": (ridge, "sklearn"),
    "mvdr4": (partial(mvdr, microphones=4), "torch"),
    "mvdr8": (partial(mvdr, microphones=8), "torch"),
}


def milliseconds(work: Work, device: str) -> float:
    """Return the median of as many calls as take 30 ms."""
    times: list[float] = []
    while sum(times) < 30:
        start = perf_counter()
        work()
        torch.get_device_module(device).synchronize()
        times.append(1000 * (perf_counter() - start))
    return median(times)


def main(device: str = "cpu", *names: str) -> None:
    os.environ["SCIPY_ARRAY_API"] = "1"
    import sklearn

    sklearn.set_config(array_api_dispatch=True)  # Both runs take the Array API path.
    for name in names or CASES:
        prepare, target = CASES[name]
        work, plain, served = prepare(device), [], []
        for _ in range(6):  # In turns, so that drift favours neither. The first is a warm-up.
            plain.append(milliseconds(work, device))
            with xla_linalg.accelerate(target) as handle:
                served.append(milliseconds(work, device))
        without, with_us = median(plain[1:]), median(served[1:])
        print(f"{name}: {without:.4g} ms without, {with_us:.4g} ms with; {dict(handle.calls)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
