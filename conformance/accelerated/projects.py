"""The tests that each project installs with itself, or keeps in its repository."""

import json
import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from ..child import run_pytest
from ..outcomes import Outcome

_ESTIMATORS = "PCA or Ridge or LinearDiscriminantAnalysis or GaussianMixture or Nystroem"


class Project(NamedTuple):
    package: str
    files: tuple[str, ...]  # patterns, since a file may move between versions
    selection: str = ""  # for pytest's -k
    targets: str = ""  # if they are not named as the package is
    served: str = ""  # functions of ours that the tests must reach
    checkout: Path | None = None  # where the files are, if the package does not install them

    def version(self) -> str:
        return f"{self.package} {import_module(self.package).__version__}"

    def run(self, device: str, accelerated: bool, only: Sequence[str] = ()) -> dict[str, Outcome]:
        print(
            f"\n{self.package} on {device}, {'with' if accelerated else 'without'} us", flush=True
        )
        root = (self.checkout or Path(import_module(self.package).__path__[0])).absolute()
        arguments = [
            *(str(min(root.glob(name), default=root / name)) for name in self.files),
            *(f"--rootdir={root}", "-k", self.selection),
            *("-c", os.devnull),  # Or the settings of a project around the environment would apply.
            *["-p", "conformance.accelerated.plugin"] * accelerated,
        ]
        targets = self.targets or self.package
        # SciPy takes a list in place of "1", which scikit-learn insists on.
        libraries = json.dumps(["numpy", "torch", *["cupy"] * (device == "cuda")])
        variables = {
            "SCIPY_ARRAY_API": {"scipy": libraries, "sklearn": "1"}.get(targets, ""),
            "SCIPY_DEVICE": device,
            "CONFORMANCE_TARGETS": targets,
            "CONFORMANCE_SERVED": self.served,
        }
        return run_pytest(arguments, variables, only)


PROJECTS = {
    "sklearn": Project(
        "sklearn",
        (
            "decomposition/tests/test_pca.py",
            "linear_model/tests/test_ridge.py",
            "mixture/tests/test_gaussian_mixture.py",
            "tests/test_common.py",
            "tests/test_kernel_approximation.py",
            "utils/tests/test_extmath.py",
        ),
        f"array_api and (not test_common or {_ESTIMATORS})",
    ),
    "scipy": Project(
        "scipy",
        (
            "cluster/**/test_vq.py",
            "interpolate/tests/test_rbfinterp.py",
            "signal/tests/test_savitzky_golay.py",
            "spatial/tests/test__procrustes.py",
            "spatial/transform/tests/test_rigid_transform.py",
            "spatial/transform/tests/test_rotation.py",
        ),
    ),
    "numpy": Project(
        "numpy",
        ("linalg/tests", "_core/tests/test_einsum.py", "_core/tests/test_multiarray.py"),
        "not test_multiarray or matmul",
        served="cholesky det eig eigh eigvals eigvalsh einsum geqrf inv matmul orgqr pinv slogdet "
        "solve svd svdvals",
    ),
    "scipy.linalg": Project(
        "scipy",
        tuple(
            f"linalg/tests/test_{name}.py"
            for name in (
                *("basic", "batch", "decomp", "decomp_cholesky", "decomp_lu", "decomp_polar"),
                *("decomp_ldl", "matfuncs", "procrustes", "solvers"),
            )
        ),
        targets="scipy.linalg numpy",
        served="cholesky cholesky_solve det eig eigh eigvals inv lu_factor lu_solve matrix_exp "
        "pinv polar qr solve solve_triangular svd svdvals ldl_factor logm lu qr_pivoted schur "
        "sqrtm solve_continuous_lyapunov solve_discrete_lyapunov solve_sylvester solve_tridiagonal",
    ),
}
# What CI has time for.
QUICK = {
    "sklearn": PROJECTS["sklearn"]._replace(
        files=("decomposition/tests/test_pca.py", "mixture/tests/test_gaussian_mixture.py"),
        selection="array_api and torch and float64",
    ),
    "scipy": PROJECTS["scipy"]._replace(
        files=("spatial/tests/test__procrustes.py", "spatial/transform/tests/test_rotation.py"),
        selection="procrustes or matrix or align or mean",
    ),
    "numpy": PROJECTS["numpy"]._replace(
        files=("linalg/tests", "_core/tests/test_einsum.py"),
        selection="not (generalized or sums or sdot_bug or xerbla or thread or blas64)",
    ),
    "scipy.linalg": PROJECTS["scipy.linalg"]._replace(
        files=("linalg/tests/test_batch.py", "linalg/tests/test_matfuncs.py"),
        selection="test_batch and (float64 or complex128) or TestExpM and not Frechet",
        served="cholesky eigh inv lu_solve matrix_exp pinv polar qr solve solve_triangular svd",
    ),
}
# Published packages that are no dependency of ours, and the tests of theirs that need no download.
PACKAGES = {
    "dipy": Project(
        "dipy",
        tuple(
            f"reconst/tests/test_{name}.py"
            for name in ("dti", "qti", "msdki", "utils", "weights_method")
        ),
        targets="numpy scipy.linalg",
    ),
    "pyriemann": Project(
        "pyriemann",
        tuple(
            f"tests/test_geometry_{name}.py"
            for name in ("ajd", "base", "distance", "geodesic", "mean", "median", "tangentspace")
        ),
        targets="array_api_compat numpy scipy.linalg",
        checkout=Path("pyriemann"),
    ),
    "ssspy": Project(
        "ssspy",
        tuple(
            f"tests/package/{name}"
            for name in (
                *("algorithm", "linalg", "special", "transform", "bss/test_psd_legacy.py"),
                *("bss/test_solve_permutation.py", "bss/test_update_spatial_model.py"),
            )
        ),
        targets="numpy",
        checkout=Path("ssspy"),
    ),
}
