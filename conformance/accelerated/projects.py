"""The tests that each project installs with itself."""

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

    def version(self) -> str:
        return f"{self.package} {import_module(self.package).__version__}"

    def run(self, device: str, accelerated: bool, only: Sequence[str] = ()) -> dict[str, Outcome]:
        print(
            f"\n{self.package} on {device}, {'with' if accelerated else 'without'} us", flush=True
        )
        root = Path(import_module(self.package).__path__[0])
        arguments = [
            *(str(min(root.glob(name), default=root / name)) for name in self.files),
            *(f"--rootdir={root}", "-k", self.selection),
            *("-c", os.devnull),  # Or the settings of a project around the environment would apply.
            *["-p", "conformance.accelerated.plugin"] * accelerated,
        ]
        # SciPy takes a list in place of "1", which scikit-learn insists on.
        libraries = json.dumps(["numpy", "torch", *["cupy"] * (device == "cuda")])
        switch = libraries if self.package == "scipy" else "1"
        variables = {"SCIPY_ARRAY_API": switch, "SCIPY_DEVICE": device}
        return run_pytest(arguments, {**variables, "CONFORMANCE_TARGET": self.package}, only)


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
}
