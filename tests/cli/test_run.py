import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from xla_linalg._accelerate._tally import Kind, Tally
from xla_linalg.cli._report import report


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
        "array_namespace(x).linalg.inv(numpy.tile(x, (50_000, 1, 1)))\n"
        "print(__name__, sys.argv, array_namespace(x).linalg.det(x))\n"
        "sys.exit(3)"
    )
    finished = run("--report", "project/fit.py", "--report", "-h", "a b")
    assert finished.stdout == "__main__ ['project/fit.py', '--report', '-h', 'a b'] 4.0\n"
    covered, *lines = re.sub(r" +\d+\.\d+", " TIME", finished.stderr).splitlines()
    assert {"scipy", "sklearn", "torch"} & {*re.findall(r"[\w.]+", covered)} == {"scipy"}
    assert [" ".join(line.split()) for line in lines] == [
        "xla_linalg served 1 call, which took TIME s",
        "calls ms function arrays",
        "1 TIME inv 50000x2x2 float64 cpu",
        "xla_linalg declined 1 call, which took TIME s",
        "calls ms function arrays reason",
        "1 TIME det 2x2 float64 cpu no batch axes",
    ]
    assert finished.returncode == 3


def test_a_report_adds_up_what_it_does_not_list():
    tally = Tally()
    for k in range(5000):
        tally.add_time(Kind(f"f{k % 50}", str(k), "why"), 1e-3)
    _, _, total, _, *rows = report(tally).splitlines()
    assert total == "xla_linalg declined 5000 calls, which took 5.000 s"
    assert (len(rows), sum(int(row.split()[0]) for row in rows)) == (31, 5000)


@pytest.mark.slow
def test_libraries_are_covered_in_their_usual_mode_and_a_script_may_fail():
    Path("fail.py").write_text(
        "import numpy, scipy.stats, sklearn, threading, torch\n"
        "print(sklearn.get_config()['array_api_dispatch'])\n"
        "print(scipy.stats.zscore(numpy.ma.masked_greater([1, 3, 9], 5)))\n"
        "worker = threading.Thread(target=lambda: torch.eye(2).repeat(50_000, 1, 1).inverse())\n"
        "worker.start(); worker.join(); raise KeyError('mine')"
    )
    finished = run("--report", "fail.py")
    assert finished.stdout == "False\n[-1.0 1.0 --]\n"
    assert re.search(r"served 1 call.*\n.*\n.* inverse +50000x2x2 float32 cpu\n", finished.stderr)
    assert finished.stderr.endswith("KeyError: 'mine'\n")
    assert finished.returncode == 1


def test_a_missing_script_is_refused(refused):
    assert "there is no file absent.py" in refused("run absent.py")


@pytest.mark.parametrize(
    ("safe_path", "program"), [("", "own/save.py"), ("1", "own/save.py"), ("", "-m own.save")]
)
def test_arguments_paths_and_exit_handlers_are_as_under_python(monkeypatch, safe_path, program):
    monkeypatch.setenv("PYTHONSAFEPATH", safe_path)
    Path("own/cupy").mkdir(parents=True)  # Neither of these is the library.
    Path("own/torch.py").touch()
    Path("own/save.py").write_text(
        "import atexit, pickle, sys\n"
        "if __spec__ is None and not sys.flags.safe_path: import cupy, torch\n"
        "class Model: pass\n"
        "atexit.register(lambda: print(pickle.dumps(Model())))\n"
        "print(sys.argv, __file__, __spec__ and __spec__.name, sys.path)"
    )
    words = [*program.split(), "--", "-a", "--"]
    expected = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)
    finished = run(*["--target", "scipy", "--"] * bool(safe_path), *words)
    assert (finished.stdout, finished.stderr) == (expected.stdout, "")
