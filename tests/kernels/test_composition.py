"""Routines compose: each starts from the fragments that the last one left in registers."""

import numpy as np
import pytest

from xla_linalg_backends.cuda import compiler
from xla_linalg_backends.cuda.launch_plan import Launch
from xla_linalg_backends.cuda.source import Source
from xla_linalg_backends.torch import BACKEND

from ..support import ratios, targets
from ..support.families import adjoint, gaussian

KERNEL = """
#include "launch/warp_kernel.hpp"
#include "thread_warp/cholesky.hpp"
#include "thread_warp/eigh.hpp"
#include "thread_warp/lu.hpp"
#include "thread_warp/product.hpp"
using namespace xla_linalg;

struct Config {
  using T = %(type)s;
  using A = Access<T, Order::dense, false>;
  using B = A;
  static constexpr int n = %(n)d, lanes = %(lanes)d, batch_rank = 1, inputs = 2, outputs = 1;
};

struct Instance : WarpKernel<Config, Instance> {
  struct Shared {
    SquareTile<Config> a, b;
    SharedTile<Config, 1, Config::n, RealOf<Config::T>> values;
    EighWorkspace<Config::T, Config::n, Group<Config::lanes>, false> workspace;
  };

  static INLINE void compute(const WarpTask<Config>& task, Shared& shared) {
    task.load(shared.a, shared.b);
    const auto a = to_rows(task[shared.a]), b = to_rows(task[shared.b]);
    %(whiten)s
    const auto spectrum = eigh(product(x, adjoint(x)), shared.workspace, task.active());
    task.report(info ? info : spectrum.info);
    task.store(0, shared.values, spectrum.values, spectrum.info);
  }
};
DEFINE_WARP_ENTRY(Instance)
"""

# Either way, X X^H has the eigenvalues of the pencil (B B^H, A A^H).
WHITENINGS = {
    "cholesky": """const auto [l, info] = cholesky(product(a, adjoint(a)));
    const auto x = solve_triangular<Sweeps<Sweep::general, Sweep::none>>(l, b).matrix;""",
    "lu": "const auto [x, info] = solve(to_rows(to_columns(a)), b);",
}
TYPES = {"float32": "float", "float64": "double", "complex64": "Complex<float>"}

# A single thread, lanes with a slot past the end, and lanes with two slots.
every_kernel = pytest.mark.parametrize(
    ("whitening", "dtype", "n", "lanes"),
    [
        ("cholesky", "float64", 3, 1),
        ("cholesky", "complex64", 6, 8),
        ("cholesky", "float32", 7, 4),
        ("lu", "complex64", 3, 1),
        ("lu", "float32", 7, 4),
    ],
)


def source(whitening, dtype, n, lanes):
    fields = {"type": TYPES[dtype], "n": n, "lanes": lanes, "whiten": WHITENINGS[whitening]}
    return Source("pencil", KERNEL % fields)


@targets.only(["torch-host-kernels", "torch-cuda-kernels"])
@every_kernel
def test_one_kernel_finds_the_eigenvalues_of_a_pencil(target, whitening, dtype, n, lanes):
    count = 37
    a, b = gaussian((2, count, n, n), dtype)
    a += 2 * n * np.eye(n)[::-1]
    x = np.linalg.solve(a.astype(complex), b)
    gram = x @ adjoint(x)
    a[5] = 0
    blank = np.zeros((count, n), a.real.dtype), np.zeros(count, np.int32)
    arrays = [target.put(y) for y in (a, b, *blank)]
    device, tasks = str(arrays[0].device), -(-count * lanes // 32)
    # The fields of `LaunchArguments` that follow its pointers.
    sizes = tasks, count, n, n, 0, n, 0, 0, count, *(n * n, n, 1) * 2
    launch = Launch(source(whitening, dtype, n, lanes), tasks, 0, 0, 0, len(arrays), sizes)
    start = BACKEND.kernels(device).launcher.bind(launch)
    start(BACKEND.stream_getter(device)(), [y.data_ptr() for y in arrays])

    values, info = map(target.get, arrays[2:])
    good = np.arange(count) != 5
    assert info[5] == 1
    assert np.isnan(values[5]).all()
    assert not info[good].any()
    expected = np.linalg.eigvalsh(gram[good])
    ratios.assert_small(
        ratios.values(gram[good].astype(np.result_type(dtype, 1j)), values[good], expected)
    )


@pytest.mark.usefixtures("local_memory_forbidden")
@every_kernel
def test_the_matrices_stay_in_registers(whitening, dtype, n, lanes):
    assert b".text.pencil\0" in compiler.cubin(source(whitening, dtype, n, lanes), 90)
