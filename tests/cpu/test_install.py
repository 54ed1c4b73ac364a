"""The extension is built and loaded, and the package works without it."""

import os
import subprocess
import sys
import zipfile

import pytest
from numpy._core._multiarray_umath import __cpu_features__ as features

from xla_linalg import __version__
from xla_linalg.cli._main import main
from xla_linalg_backends.cpu import extension

from ..support.processes import ROOT

CALLS = """
import numpy as np
from xla_linalg import explain, linalg
from xla_linalg.cli._main import main
for n in (2, 3):
    x = 4 * np.eye(n)
    assert (linalg.inv(x) == x / 16).all()
    assert linalg.inv_ex(0 * x).info == 1
print(explain(linalg.inv, x).route)
main(["info"])
"""


def test_every_instruction_set_that_the_processor_has_is_loaded():
    needs = {
        "avx512": ("AVX512F", "AVX512DQ", "AVX512VL"),
        "avx2": ("AVX2", "FMA3"),
        "baseline": (),
    }
    expected = tuple(name for name in needs if all(map(features.get, needs[name])))
    assert extension.instruction_sets() == expected


def test_info_names_the_instruction_set_and_the_threads(monkeypatch, capsys):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert main(["info"]) == 0
    best = extension.instruction_sets()[0]
    assert f"our kernels are on: {best}, on up to 3 threads" in capsys.readouterr().out


@pytest.mark.slow
def test_without_a_compiler_it_installs_works_and_warns_once(tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--quiet"]
    environment = {**os.environ, "CXX": str(tmp_path / "no-compiler")}
    subprocess.run([*build, f"--wheel-dir={tmp_path}", ROOT], env=environment, check=True)
    (wheel,) = tmp_path.glob(f"xla_linalg-{__version__}-py3-none-any.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path)

    # -S keeps an editable install's import hook out.
    path = os.pathsep.join([str(tmp_path), *(entry for entry in sys.path if "-packages" in entry)])
    result = subprocess.run(
        [sys.executable, "-S", "-Walways", "-c", CALLS],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    advice = "the CPU extension was not built. Install g++ or clang++"
    assert result.stdout.startswith("numpy:inv\n")
    assert f"xla_linalg {__version__}, Python" in result.stdout
    assert f"our kernels are off: {advice}" in result.stdout
    (warning,) = (line for line in result.stderr.splitlines() if "RuntimeWarning: " in line)
    assert advice in warning
