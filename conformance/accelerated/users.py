"""A small use of each estimator and class that calls a function of the standard's `linalg`.

SciPy's `procrustes` converts to NumPy, and `savgol_filter` calls only `lstsq`.
"""

from collections import Counter
from collections.abc import Callable
from importlib import import_module
from typing import Any

import xla_linalg
from xla_linalg._accelerate import _wins
from xla_linalg._accelerate._signs import KEEPS_SIGNS

# By the module and name of each, what to do with it and 30 samples of 3 features.
USES: dict[str, Callable[[Any, Any], object]] = {
    "sklearn.decomposition.PCA": lambda pca, x: pca(svd_solver="full").fit(x),
    "sklearn.linear_model.Ridge": lambda ridge, x: ridge(solver="svd").fit(x, x[:, 0]),
    "sklearn.discriminant_analysis.LinearDiscriminantAnalysis": lambda lda, x: lda().fit(
        x, (x[:, 0] > 0).long()
    ),
    "sklearn.mixture.GaussianMixture": lambda mixture, x: mixture(init_params="random").fit(x),
    "sklearn.kernel_approximation.Nystroem": lambda nystroem, x: nystroem(n_components=5).fit(x),
    "sklearn.utils.extmath.randomized_svd": lambda svd, x: svd(x, 2, n_iter=1),
    "scipy.spatial.transform.Rotation": lambda rotation, x: rotation.from_matrix(_noisy(x, 3)),
    "scipy.spatial.transform.RigidTransform": lambda rigid, x: rigid.from_matrix(_noisy(x, 4)),
    "scipy.interpolate.RBFInterpolator": lambda interpolator, x: interpolator(x, x[:, 0])(x),
    "scipy.cluster.vq.kmeans2": lambda kmeans, x: kmeans(x, 1, minit="random"),
}


def reaching_us(name: str, device: str) -> Counter[str]:
    """Return its calls on tensors that we serve, or decline only to keep the library's signs."""
    import torch  # The other projects need not wait for it.

    if name.endswith("kmeans2"):  # SciPy has it only for the CPU.
        device = "cpu"
    generator = torch.Generator().manual_seed(0)
    samples = torch.randn(30, 3, dtype=torch.float64, generator=generator).to(device)
    module, _, member = name.rpartition(".")
    # RBFInterpolator makes some of its arrays on the default device.
    with torch.device(device), _wins.forced(), xla_linalg.accelerate() as handle:
        USES[name](getattr(import_module(module), member), samples)
    left = {name: count for (name, why), count in handle.declined.items() if why == KEEPS_SIGNS}
    return handle.calls + Counter(left)


def _noisy(x: Any, order: int) -> Any:
    matrix = x.new_ones(order).diag()
    matrix[:3, :3] += 0.01 * x[:3]
    return matrix
