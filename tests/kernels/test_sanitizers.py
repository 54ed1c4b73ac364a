"""The host kernels under ASan and UBSan."""

import re
import subprocess
import sys

import pytest

from xla_linalg_backends.cuda import registry

from ..support.processes import ROOT, sanitized_environment

HOST = "numpy-host-kernels"

# The registry's samples reach every kernel. These add the paths that only special input takes.
SELECTION = {
    "test_failures.py::test_zero_pivot": [
        f"{columns}-{size}-{HOST}"
        for columns, size in ((None, "1-float32"), (1, "8-complex64"), (3, "17-float64"))
    ],
    "test_failures.py::test_not_positive_definite": [
        f"False-1-float64-{HOST}",
        f"True-8-complex64-{HOST}",
        f"False-17-float32-{HOST}",
        f"True-33-complex64-{HOST}",
    ],
    "digits/test_direct.py::test_the_factors_of_a_singular_matrix_give_it_back": [
        f"{size}-{HOST}" for size in ("float64-17", "float32-40")
    ],
    "test_accuracy_direct.py::test_solve_any_number_of_columns": [f"{HOST}-129-float32"],
    "test_views.py::test_larger_matrices": [
        f"12-float32-{HOST}-{view}" for view in ("fortran", "reversed_axes", "expanded")
    ],
    "test_accuracy_factors.py::test_lu_factor_of_any_shape_and_rank": [f"19-40-float32-{HOST}"],
    "test_accuracy_qr.py::test_ormqr": [f"0-1-7-3-2-140-float32-{HOST}"],
    "test_accuracy_eig.py::test_hard_matrices": [f"{HOST}-float32-7"],
    "digits/test_hermitian.py::test_each_value_of_a_definite_pencil_is_right": [
        f"{HOST}-float32-9"
    ],
    "digits/test_least_squares.py::test_columns_in_mixed_units": [f"float32-13-3-None-{HOST}"],
    "digits/test_least_squares.py::test_many_right_hand_sides_in_mixed_units": [
        f"complex128-20-5-{HOST}"
    ],
    "test_failed_factors.py::test_pivots_that_are_not_lapacks": [f"1-{HOST}-35-float64"],
    "digits/test_eig.py::test_the_roots_of_a_polynomial": [HOST],
    "test_grid.py::test_a_view_is_solved_as_accurately_as_by_lapack": [
        "False-numpy-host-grid-float32-36"
    ],
    "fusion/test_kernels_routines.py::test_a_routine": [
        f"{HOST}-{case}" for case in ("lu-complex64-5-2", "svd-complex64-17-32")
    ],
    "fusion/test_kernels_routines.py::test_mixed_units_keep_their_digits": [f"shared-{HOST}"],
    "fusion/test_kernels_elementwise.py::test_every_function": [f"{HOST}-int8"],
    "fusion/test_contract.py::test_a_sum_over_the_batch_has_the_same_bits_in_every_run": [HOST],
    "test_two_rows_a_lane.py::test_failures": [f"{HOST}-float32-33"],
    "test_views.py::test_batches_broadcast": [f"{HOST}-a_batch5-b_shape5-solve"],
}

pytestmark = pytest.mark.slow


def run_sanitized(tests, cache):
    environment = sanitized_environment()
    # A sanitizer's report would die with the process if pytest captured the file descriptors.
    options = ["--sanitize", "--capture=sys", "-q", f"--override-ini=cache_dir={cache}"]
    command = [sys.executable, "-m", "pytest", *options, *tests]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_every_kernel_and_the_rare_paths_are_clean(tmp_path):
    rare = [f"tests/{test}[{case}]" for test, cases in SELECTION.items() for case in cases]
    result = run_sanitized(["tests/kernels/sanitized_samples.py", *rare], tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{len(registry.KERNELS) + len(rare)} passed" in result.stdout
    libraries = [path.read_bytes() for path in tmp_path.rglob("*.so")]
    assert libraries
    assert all(b"__asan_report" in code for code in libraries)


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("short", "AddressSanitizer: heap-buffer-overflow"),
        ("misaligned", "AddressSanitizer: (ILL|TRAP)"),
    ],
)
def test_a_bad_buffer_is_caught(tmp_path, fault, report):
    result = run_sanitized([f"tests/kernels/bad_buffers.py::test_{fault}"], tmp_path)
    assert result.returncode != 0
    assert re.search(report, result.stderr), result.stdout + result.stderr
    assert "tile.hpp" in result.stderr
