import doctest
import subprocess
import sys
from importlib import import_module
from types import ModuleType

import array_api_compat
import numpy as np
import pytest

import xla_linalg
from xla_linalg import accelerate, errstate, explain, foreach, fuse, linalg, namespace

from .support import targets
from .support.calls import CALLS
from .support.processes import ENVIRONMENT

FUNCTIONS = [name for name in linalg.__all__ if name != "LinAlgError"]


@targets.only(targets.CPU + targets.GPU_KERNELS)
def test_the_namespace_is_complete_and_has_our_functions(target):
    x = target.put(np.eye(2))
    xp = namespace(x)
    assert xp is import_module(f"xla_linalg.{target.library}")
    assert xp is namespace(1, x, None, 2.0, x, api_version="2025.12")
    assert xp.__array_api_version__ == "2025.12"
    assert xp.linalg is linalg
    assert getattr(array_api_compat, f"is_{target.library}_namespace")(xp)
    compat = import_module(f"array_api_compat.{target.library}")
    ours = {name for name in compat.__all__ if getattr(xp, name) is not getattr(compat, name)}
    assert ours == {"linalg", "einsum", "matmul", "tensordot", "vecdot", "matrix_transpose"}
    assert all(getattr(xp, name) is getattr(linalg, name) for name in ours - {"linalg"})


def test_a_numpy_scalar_is_an_array():
    assert namespace(np.float64(1)) is xla_linalg.numpy
    assert linalg.vector_norm(np.float64(-2)) == 2


def test_an_unknown_version_is_refused():
    with pytest.raises(ValueError, match=r"2025\.12"):
        namespace(np.eye(2), api_version="2030.12")


def test_nothing_else_is_public():
    assert sorted(name for name in vars(linalg) if name[0] != "_") == sorted(linalg.__all__)
    assert {call.name for call in CALLS} == set(FUNCTIONS)
    public = {name for name in vars(xla_linalg) if name[0] != "_"}
    assert public - {"numpy", "torch", "cupy", "jax", "cli"} == set(xla_linalg.__all__)


def test_numpy_users_import_nothing_heavy():
    script = (
        "import sys, numpy, xla_linalg; xla_linalg.linalg.inv(numpy.eye(2));"
        "print(*{'torch', 'cupy', 'cuda', 'scipy', 'dask', 'jax'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], env=ENVIRONMENT) == b"\n"


@pytest.mark.parametrize(
    "function",
    [
        namespace,
        errstate,
        explain,
        foreach,
        fuse,
        accelerate,
        *(getattr(linalg, name) for name in FUNCTIONS),
    ],
)
def test_docstring_examples(function):
    names = {"np": np, "linalg": linalg, "xla_linalg": xla_linalg}
    (examples,) = doctest.DocTestFinder().find(function, globs=names)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted > 0
    assert result.failed == 0


def test_an_empty_folder_with_a_librarys_name_is_ignored(monkeypatch):
    """An uninstall can leave one, and Python imports it as a package."""
    monkeypatch.setitem(sys.modules, "cupy", ModuleType("cupy"))
    subclass = type("Unseen", (np.ndarray,), {})
    assert xla_linalg.linalg.det(np.eye(2).view(subclass)) == 1
