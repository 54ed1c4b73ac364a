"""DTensors on four CPU processes. The cases are in worker.py."""

import subprocess
import sys

import pytest

from ..support.processes import ENVIRONMENT, ROOT


@pytest.mark.slow
def test_sharded_calls_and_gradients_match_plain_ones(tmp_path):
    command = [sys.executable, "-m", "tests.distributed.worker", str(tmp_path / "store")]
    environment = {**ENVIRONMENT, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("passed") == 4
