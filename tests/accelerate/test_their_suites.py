import subprocess
import sys

import pytest

from ..support.processes import ENVIRONMENT


@pytest.mark.parametrize("project", ["sklearn", "scipy"])
@pytest.mark.slow
def test_their_own_tests_pass_and_are_served(project, device):
    command = ["-m", "conformance.accelerated", "--projects", project, "--device", device]
    finished = subprocess.run(
        [sys.executable, *command], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True
    )
    assert (finished.returncode, finished.stdout.splitlines()[-1]) == (0, "PASSED"), finished.stdout
