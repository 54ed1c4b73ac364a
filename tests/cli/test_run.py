import os
import subprocess
import sys
from pathlib import Path

import pytest


def run(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "SCIPY_ARRAY_API"}
    command = [sys.executable, "-m", "xla_linalg", "run", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_script_runs_as_python_would_run_it_and_is_served():
    Path("project").mkdir()
    Path("project/neighbour.py").write_text("SCALE = 2.0")
    Path("project/fit.py").write_text(
        "import sys, numpy, neighbour\n"
        "from scipy._lib._array_api import array_namespace\n"
        "x = neighbour.SCALE * numpy.eye(2)\n"
        "print(__name__, sys.argv, array_namespace(x).linalg.det(x))\n"
        "sys.exit(3)"
    )
    finished = run("--report", "project/fit.py", "--report", "-h", "a b")
    assert finished.stdout == "__main__ ['project/fit.py', '--report', '-h', 'a b'] 4.0\n"
    assert (finished.stderr, finished.returncode) == ("xla_linalg served: det 1\n", 3)


@pytest.mark.slow
def test_the_torch_target_and_a_script_that_fails():
    Path("fail.py").write_text("import torch; torch.eye(2).inverse(); raise KeyError('mine')")
    finished = run("--target", "torch", "--report", "fail.py")
    assert finished.stderr.startswith("xla_linalg served: inv 1\n")
    assert finished.stderr.endswith("KeyError: 'mine'\n")
    assert finished.returncode == 1


def test_a_missing_script_is_refused(refused):
    assert "there is no file absent.py" in refused("run absent.py")


@pytest.mark.parametrize("safe_path", ["", "1"])
def test_arguments_paths_and_exit_handlers_are_as_under_python(monkeypatch, safe_path):
    monkeypatch.setenv("PYTHONSAFEPATH", safe_path)
    Path("own").mkdir()
    Path("own/save.py").write_text(
        "import atexit, pickle, sys\n"
        "class Model: pass\n"
        "atexit.register(lambda: print(pickle.dumps(Model())))\n"
        "print(sys.argv, __file__, __spec__, sys.path)"
    )
    words = ["own/save.py", "--", "-a", "--"]
    expected = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)
    finished = run("--target", "scipy", *["--"] * bool(safe_path), *words)
    assert (finished.stdout, finished.stderr) == (expected.stdout, "")
