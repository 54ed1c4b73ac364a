import subprocess
import sys

import numpy as np
import pytest

from xla_linalg.cli import _info
from xla_linalg.cli._main import main
from xla_linalg_backends.cuda import availability

from ..support import targets


def test_info_names_the_libraries_and_the_cache(fresh_process, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    printed = fresh_process("info")
    assert ["numpy", np.__version__] in map(str.split, printed.splitlines())
    assert str(tmp_path / "xla_linalg") in printed


def test_info_says_what_to_install(monkeypatch, capsys):
    missing = availability.Unavailable("NVRTC is not installed", "Install the cuda12 extra.")
    monkeypatch.setattr(_info, "_torch_gpus", lambda: (["A GPU"], 12))
    monkeypatch.setattr(availability, "probe", lambda index, cuda_major: missing)
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert "cuda:0 through torch: A GPU" in printed
    assert "off: NVRTC is not installed. Install the cuda12 extra." in printed


@pytest.mark.parametrize("name", targets.parameters(targets.GPU_KERNELS))
def test_info_finds_our_kernels_on_a_gpu(name, capsys):
    assert main(["info"]) == 0
    after = capsys.readouterr().out.partition(f"cuda:0 through {name.partition('-')[0]}")[2]
    assert after.splitlines()[1].strip() == "our kernels are on"


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("xla_linalg", {"xla_linalg.cli"}),
        ("xla_linalg.cli._main", {"matplotlib", "scipy", "torch", "tqdm"}),
    ],
)
def test_imports_stay_light(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert module in loaded
    assert not unwanted.intersection(loaded)
