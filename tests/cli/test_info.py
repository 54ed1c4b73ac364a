import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from xla_linalg import explain, linalg
from xla_linalg.cli import _check, _info
from xla_linalg.cli._main import main
from xla_linalg_backends.cuda import availability, compiler, libcuda

from ..support import targets


@pytest.mark.slow
def test_info_names_the_libraries_and_the_cache(fresh_process, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    printed = fresh_process("info")
    assert ["numpy", np.__version__] in map(str.split, printed.splitlines())
    assert str(tmp_path / "xla_linalg") in printed


def test_info_says_what_to_install(monkeypatch, capsys):
    missing = availability.Unavailable("NVRTC is not installed", "Install the cuda12 extra.")
    monkeypatch.setattr(_info, "gpus_of", lambda library: (["A GPU"], 12))
    monkeypatch.setattr(availability, "probe", lambda index, cuda_major: missing)
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert "cuda:0 through torch: A GPU" in printed
    assert "off: NVRTC is not installed. Install the cuda12 extra." in printed


def test_check_compiles_a_kernel_whatever_the_cache_holds(capsys):
    with mock.patch.object(compiler, "compile_afresh", wraps=compiler.compile_afresh) as spy:
        assert [main(["info", "--check"]) for _ in range(2)] == [0, 0]
    assert [call.args[1] for call in spy.call_args_list].count(80) == 2
    printed = capsys.readouterr().out
    assert "ok      compile for sm_80" in printed
    assert "ok      invert on the CPU\n" in printed
    assert "ok      invert on the CPU through jax" in printed


def break_the_compiler(monkeypatch):
    monkeypatch.setattr(compiler, "_OPTIONS", ("--an-unknown-option",))
    return "FAILED  compile for sm_80", "an-unknown-option", "extra again"


def age_the_driver(monkeypatch):
    monkeypatch.setattr(libcuda, "version", lambda: (11, 4))
    return "FAILED  compile for sm_80", "supports CUDA 11.4", "Update the driver"


def break_nvmath(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvmath.bindings.cublas", None)
    return "FAILED  import nvmath", "extra again"


def spoil_the_result(monkeypatch):
    monkeypatch.setattr(_check, "explain", lambda function, x: explain(linalg.inv, x))
    monkeypatch.setattr(_check, "linalg", mock.Mock(inv=lambda x: 1.01 * linalg.inv(x)))
    return "FAILED  invert on the CPU: the result is wrong", "install xla_linalg again"


@pytest.mark.parametrize(
    "fault", [break_the_compiler, age_the_driver, break_nvmath, spoil_the_result]
)
def test_check_fails_with_the_remedy(monkeypatch, capsys, fault):
    phrases = fault(monkeypatch)
    assert main(["info", "--check"]) == 1
    printed = capsys.readouterr().out
    assert [phrase for phrase in phrases if phrase not in printed] == []


@pytest.mark.parametrize(
    "source", ["", "raise ValueError('libcublas.so not found in the system path')"]
)
def test_check_survives_a_broken_library(monkeypatch, capsys, tmp_path, source):
    """An uninstall can leave an empty package, and torch raises ValueError for a lost library."""
    (tmp_path / "cupy.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)  # so that the entry is restored
    del sys.modules["cupy"]
    assert main(["info", "--check"]) == 1
    printed = capsys.readouterr().out
    assert "cuda through cupy: off, as cupy fails" in printed
    assert "FAILED  import cupy" in printed
    assert "Install cupy again." in printed


@pytest.mark.parametrize(
    ("bindings", "compilers", "extra"),
    [
        ("12.9.4", ["nvidia-cuda-nvrtc-cu12"], "cuda12"),
        ("13.0.3", ["nvidia-cuda-nvrtc-cu12"], "cuda12"),
        ("13.0.3", ["nvidia-cuda-nvrtc-cu12", "nvidia-cuda-nvrtc"], "cuda13"),
    ],
)
def test_the_advice_keeps_the_installed_cuda(monkeypatch, capsys, bindings, compilers, extra):
    def distributions(name):
        return [mock.Mock(version=bindings)] * (name in ("cuda-bindings", *compilers))

    monkeypatch.setattr(_check, "distributions", distributions)
    monkeypatch.setattr(libcuda, "version", lambda: None)
    monkeypatch.setitem(sys.modules, "cupy", None)
    break_nvmath(monkeypatch)
    assert main(["info", "--check"]) == 1
    printed = capsys.readouterr().out
    assert f"Install xla_linalg's {extra} extra again." in printed
    assert f"install xla_linalg's cupy-{extra}x extra." in printed


def test_check_says_to_remove_an_nvrtc_that_hides_the_older_one(monkeypatch, capsys):
    monkeypatch.setattr(libcuda, "version", lambda: (12, 8))
    monkeypatch.setattr(compiler, "version", lambda: (13, 0))
    assert main(["info", "--check"]) == 1
    assert "cuda12 extra, and uninstall nvidia-cuda-nvrtc." in capsys.readouterr().out


@pytest.mark.parametrize("name", targets.parameters(targets.GPU_KERNELS))
def test_info_finds_our_kernels_on_a_gpu(name, capsys):
    assert main(["info", "--check"]) == 0
    library = name.partition("-")[0]
    after = capsys.readouterr().out.partition(f"cuda:0 through {library}")[2]
    assert f"ok      invert on cuda:0 through {library}, by cuSOLVER" in after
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
