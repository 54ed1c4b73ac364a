import subprocess
import sys

import pytest

from ..support.processes import ENVIRONMENT


def assert_passes(*options):
    command = ["-m", "conformance.accelerated", *options]
    finished = subprocess.run(
        [sys.executable, *command], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True
    )
    assert (finished.returncode, finished.stdout.splitlines()[-1]) == (0, "PASSED"), finished.stdout


@pytest.mark.parametrize("project", ["sklearn", "scipy"])
@pytest.mark.slow
def test_their_own_tests_pass_and_are_served(project, device):
    assert_passes("--projects", project, "--device", device, *["--quick"] * (device == "cpu"))


@pytest.mark.parametrize("project", ["numpy", "scipy.linalg"])
@pytest.mark.slow
def test_their_linalg_tests_pass_and_are_served(project):
    assert_passes("--projects", project, "--quick")
