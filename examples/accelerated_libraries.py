"""Times whole programs on published packages, without `accelerate` and with it.

python examples/accelerated_libraries.py [--device cuda] [--seconds 5] [NAME or PACKAGE ...]

A program whose package is not installed is skipped. On one thread of a CPU the clock counts only
this process, so that other work on the machine matters less.
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import xla_linalg

Work = Callable[[], object]


class Program(NamedTuple):
    package: str
    targets: tuple[str, ...]
    prepare: Callable[[str], Work]  # takes the device


PROGRAMS: dict[str, Program] = {}


def program(package: str, targets: tuple[str, ...] = ("torch",), **variants: dict[str, Any]) -> Any:
    """Declare a function as one program, or as one for each set of options."""

    def declare(prepare: Callable[..., Work]) -> Callable[..., Work]:
        for name, options in (variants or {prepare.__name__: {}}).items():
            PROGRAMS[name] = Program(package, targets, partial(prepare, **options))
        return prepare

    return declare


def normal(device: str, *shape: int) -> Any:
    import torch

    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device)


@program(
    "kornia", ransac_homography={"model": "homography"}, ransac_fundamental={"model": "fundamental"}
)
def ransac(device: str, model: str) -> Work:
    """Fit 500 matches, of which 300 are wrong."""
    import torch
    from kornia.geometry import RANSAC

    scene = normal(device, 500, 3) * (
        1 if model == "fundamental" else torch.tensor([1, 1, 0], device=device)
    )
    views = (scene + torch.tensor(x, device=device) for x in ([0, 0, 6.0], [0.5, 0.1, 6.5]))
    first, second = (500 * x[:, :2] / x[:, 2:] for x in views)
    second[200:] = 100 * normal(device, 300, 2)
    estimate = RANSAC(model, inl_th=1.0, batch_size=1024, max_iter=4, confidence=0.999999)

    def work() -> object:
        torch.manual_seed(0)
        return estimate(first, second)

    return work


@program("gpytorch", gp_8x256={"count": 8, "points": 256}, gp_2000x16={"count": 2000, "points": 16})
def gaussian_processes(device: str, count: int, points: int) -> Work:
    """Take two steps of Adam on the evidence of a batch of exact processes."""
    import gpytorch
    import torch

    x, batch = normal(device, count, points, 2), torch.Size([count])
    y = x.sum(-1).sin()

    class Model(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood(batch_shape=batch))
            self.mean = gpytorch.means.ConstantMean(batch_shape=batch)
            self.kernel = gpytorch.kernels.RBFKernel(batch_shape=batch)

        def forward(self, x: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    def work() -> None:
        model = Model().to(device)
        evidence = gpytorch.ExactMarginalLogLikelihood(model.likelihood, model)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            (-evidence(model(x), y).sum()).backward()
            optimizer.step()

    return work


@program("pytorch_optimizer", shampoo={"name": "Shampoo"}, soap={"name": "SOAP"})
def training(device: str, name: str) -> Work:
    """Take 11 steps with a perceptron of three layers, 64 wide."""
    import pytorch_optimizer
    import torch
    from torch import nn

    x, y = normal(device, 256, 32), normal(device, 256, 10)

    def work() -> None:
        torch.manual_seed(0)
        layers = nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)
        model = nn.Sequential(*layers).to(device)
        optimizer = getattr(pytorch_optimizer, name)(model.parameters(), lr=1e-3)
        for _ in range(11):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()

    return work


@program(
    "torch_kf",
    kalman_10={"tracks": 10, "steps": 100},
    kalman_1000={"tracks": 1000, "steps": 20},
    kalman_100000={"tracks": 100_000, "steps": 3},
)
def kalman(device: str, tracks: int, steps: int) -> Work:
    """Filter and smooth tracks in a plane, each with its own covariance."""
    import torch
    from torch_kf import GaussianState
    from torch_kf.ckf import constant_kalman_filter

    model = constant_kalman_filter(1.0, 0.1, dim=2, order=1).to(torch.device(device))
    measures = normal(device, steps, tracks, 2, 1).cumsum(0)
    spread = torch.eye(4, device=device) * (10 + normal(device, tracks, 1, 1).abs())

    def work() -> object:
        start = GaussianState(measures.new_zeros(tracks, 4, 1), spread)
        return model.rts_smooth(model.filter(start, measures, return_all=True))

    return work


@program("scipy", targets=("scipy", "torch"))
def rotations(device: str) -> Work:
    """Find the rotations that are nearest to 20,000 noisy matrices, or 1,000,000 on a GPU."""
    import torch
    from scipy.spatial.transform import Rotation

    count = 20_000 if device == "cpu" else 1_000_000
    noisy = torch.eye(3, device=device) + 0.05 * normal(device, count, 3, 3)
    return lambda: Rotation.from_matrix(noisy)


@program("sklearn", targets=("numpy", "scipy.linalg", "scipy", "array_api_compat"))
def pipeline(device: str) -> Work:
    """Cross-validate scaling, PCA and a classifier, under the targets that `run` gives it."""
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x = np.random.default_rng(0).normal(size=(1000, 200))
    model = make_pipeline(StandardScaler(), PCA(20, random_state=0), LinearDiscriminantAnalysis())
    return lambda: cross_val_score(model, x, x[:, 0] > 0, cv=3)


@program(
    "pyriemann",
    targets=("array_api_compat", "numpy"),
    riemann_4000x4={"count": 4000, "channels": 4},
    riemann_1000x8={"count": 1000, "channels": 8},
    riemann_200x22={"count": 200, "channels": 22},
    riemann_20x64={"count": 20, "channels": 64},
)
def covariance_classes(device: str, count: int, channels: int) -> Work:
    """Fit the Riemannian mean of two classes of covariances, and assign each to the nearer."""
    from pyriemann.classification import MDM

    signals = np.random.default_rng(0).normal(size=(count, channels, 4 * channels))
    covariances, labels = signals @ signals.mT / (4 * channels), np.arange(count) % 2
    return lambda: MDM().fit(covariances, labels).predict(covariances)


@program(
    "dipy",
    targets=("numpy",),
    dti_wls_10000={"method": "WLS", "voxels": 10_000},
    dti_ols_10000={"method": "OLS", "voxels": 10_000},
    dti_nlls_1000={"method": "NLLS", "voxels": 1000},  # It loops over the voxels.
)
def diffusion_tensors(device: str, method: str, voxels: int) -> Work:
    """Fit a tensor to 31 measurements in each voxel, and find its anisotropy."""
    from dipy.core.gradients import gradient_table
    from dipy.reconst.dti import TensorModel

    rng = np.random.default_rng(0)
    directions, strengths = rng.normal(size=(31, 3)), 1000.0 * (np.arange(31) > 0)
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    rates = 4e-4 + 2e-4 * (rng.normal(size=(voxels, 3)) @ directions.T) ** 2
    signals = 100 * np.exp(-strengths * rates) + rng.uniform(size=rates.shape)
    model = TensorModel(gradient_table(strengths, bvecs=directions), fit_method=method)
    return lambda: model.fit(signals).fa


def mixture(channels: int, bins: int, frames: int) -> Any:
    """Return the spectrograms of as many sources as channels, mixed anew in each bin."""
    rng = np.random.default_rng(0)
    sources, mixing = (
        rng.normal(size=(bins, channels, 2 * n)).view(complex) for n in (frames, channels)
    )
    return (mixing @ (sources * rng.exponential(size=(channels, frames)))).swapaxes(0, 1).copy()


@program(
    "ssspy",
    targets=("numpy",),
    mnmf={"method": "GaussMNMF", "steps": 2},
    cacgmm={"method": "CACGMM", "steps": 10},
    iva={"method": "AuxLaplaceIVA", "steps": 50},
)
def separation(device: str, method: str, steps: int) -> Work:
    """Separate 3 sources, in 257 bins and 32 frames."""
    from ssspy.bss.cacgmm import CACGMM
    from ssspy.bss.iva import AuxLaplaceIVA
    from ssspy.bss.mnmf import GaussMNMF

    x = mixture(3, 257, 32)
    makers: dict[str, Any] = {
        "GaussMNMF": lambda: GaussMNMF(2, rng=np.random.default_rng(0)),
        "CACGMM": lambda: CACGMM(permutation_alignment=False, rng=np.random.default_rng(0)),
        "AuxLaplaceIVA": AuxLaplaceIVA,
    }
    return lambda: makers[method]()(x, n_iter=steps)


@program(
    "pyroomacoustics",
    targets=("numpy",),
    auxiva={"method": "auxiva"},
    fastmnmf={"method": "fastmnmf2"},
)
def room_separation(device: str, method: str) -> Work:
    """Take 3 steps to separate 4 sources, in 1025 bins and 32 frames."""
    from pyroomacoustics import bss

    x = mixture(4, 1025, 32).T.copy()
    return lambda: getattr(bss, method)(x, n_iter=3)


@program("scipy", targets=("scipy.linalg",))
def discretisation(device: str) -> Work:
    """Discretise 1000 linear systems of order 4, and find the poles of each."""
    import scipy.linalg

    systems = np.random.default_rng(0).normal(size=(1000, 4, 4))
    return lambda: scipy.linalg.eigvals(scipy.linalg.expm(0.1 * systems))


@program("filterpy", targets=("numpy", "scipy.linalg"))
def one_track(device: str) -> Work:
    """Filter one track in a plane, a measurement at a time."""
    from filterpy.kalman import KalmanFilter

    measures = np.random.default_rng(0).normal(size=(500, 2, 1)).cumsum(0)

    def work() -> object:
        model = KalmanFilter(4, 2)
        model.F, model.H = np.eye(4) + np.eye(4, k=2), np.eye(2, 4)
        return model.batch_filter(measures)

    return work


@program("simdkalman", targets=("numpy",))
def many_series(device: str) -> Work:
    """Smooth 10,000 series of 10 measurements, with a level and a trend."""
    from simdkalman import KalmanFilter

    model = KalmanFilter(np.triu(np.ones((2, 2))), np.diag([0.1, 0.01]), np.eye(1, 2), 1.0)
    measures = np.random.default_rng(0).normal(size=(10_000, 10))
    return lambda: model.smooth(measures)


@program("tensorly", targets=("numpy", "scipy.linalg"))
def small_tensor(device: str) -> Work:
    """Find the CP and Tucker decompositions of one 10x6x9 tensor."""
    from tensorly.decomposition import parafac, tucker

    x = np.random.default_rng(0).normal(size=(10, 6, 9))
    return lambda: (parafac(x, 3, n_iter_max=50, tol=0), tucker(x, [3, 3, 3], n_iter_max=25, tol=0))


def seconds_of(work: Work, device: str) -> float:
    is_alone = device == "cpu" and os.environ.get("OMP_NUM_THREADS") == "1"
    clock = time.process_time if is_alone else time.perf_counter
    start = clock()
    work()
    if device != "cpu":
        import torch

        torch.cuda.synchronize()
    return clock() - start


def compare(name: str, device: str, budget: float) -> str:
    """Time them in turns, and take the median of the ratios, so that drift favours neither."""
    package, targets, prepare = PROGRAMS[name]
    work, plain, served = prepare(device), [], []
    while len(plain) < 4 or sum(plain[1:] + served[1:]) < budget:  # The first turn warms up.
        plain.append(seconds_of(work, device))
        with xla_linalg.accelerate(*targets) as handle:
            served.append(seconds_of(work, device))
    without, with_us = (1000 * np.median(times[1:]) for times in (plain, served))
    speedup = np.median(np.divide(plain, served)[1:])
    counts = f"{handle.calls.total()} | {handle.declined.total()}"
    return f"| {package} | {name} | {without:.1f} | {with_us:.1f} | {speedup:.2f} | {counts} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="programs or packages (default: all)")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seconds", type=float, default=5, help="to spend timing each program")
    options = parser.parse_args()
    if unknown := {*options.names} - {*PROGRAMS, *(x.package for x in PROGRAMS.values())}:
        parser.error(f"there is no program {min(unknown)}. There are {', '.join(PROGRAMS)}.")
    os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it once, so both runs have it.
    warnings.simplefilter("ignore")
    print("| Package | Program | Without, ms | With, ms | Speedup | Served | Declined |")
    print("| --- " * 7 + "|")
    for name, (package, targets, _) in PROGRAMS.items():
        is_chosen = not options.names or {name, package} & {*options.names}
        if not is_chosen or (options.device == "cuda" and "torch" not in targets):
            continue
        if find_spec(package):
            print(compare(name, options.device, options.seconds), flush=True)
        else:
            print(f"Skipped {name}: {package} is not installed.")


if __name__ == "__main__":
    main()
