"""Part of the battery, on the host kernels, under ASan and UBSan."""

import subprocess
import sys

import pytest

from xla_linalg_backends.cuda.source import HEADERS

from ..support.processes import ROOT, sanitized_environment

HOST, VENDOR = "numpy-host-kernels", "numpy-host-vendor"

# Their odd batch counts leave the last warp ragged, with one lane a matrix or with several.
SELECTION = {
    "test_failures.py::test_zero_pivot": [
        f"{columns}-{size}-{HOST}"
        for columns in (None, 1, 3)
        for size in ("1-float32", "8-complex64", "17-float64")
    ],
    "test_failures.py::test_singular_is_no_failure_for_determinants": [
        f"4-float32-{HOST}",
        f"8-complex128-{HOST}",
        f"33-float32-{HOST}",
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
    "accelerate/test_pivot_ratio.py::test_ratios": [f"13-float64-{HOST}"],
    "test_accuracy_direct.py::test_inv": [f"{HOST}-complex128-32"],
    "test_accuracy_direct.py::test_solve_any_number_of_columns": [f"{HOST}-129-float32"],
    "test_accuracy_direct.py::test_matmul": [
        f"{HOST}-{shape}" for shape in ("3-3-3-float32", "19-6-2-float64", "31-31-31-complex64")
    ],
    "test_views.py::test_larger_matrices": [
        f"12-float32-{HOST}-{view}" for view in ("sliced", "fortran", "reversed_axes", "expanded")
    ],
    "test_accuracy_factors.py::test_lu_solve_adjoint": [
        *(f"{case}-{HOST}" for case in ("13-1-float32", "3-3-float64", "37-70-complex128")),
        f"37-1-float32-{VENDOR}",
    ],
    "test_accuracy_factors.py::test_lu_factor_of_any_shape_and_rank": [f"19-40-float32-{HOST}"],
    "test_accuracy_qr.py::test_qr_of_rectangles": [
        *(f"complete-{case}-{HOST}" for case in ("7-3-complex64", "40-19-float32")),
        f"complete-40-19-float64-{VENDOR}",
    ],
    "test_accuracy_qr.py::test_a_panel_too_tall_for_shared_memory": [f"complex128-{HOST}"],
    "test_accuracy_qr.py::test_ormqr": [f"0-1-7-3-2-140-float32-{HOST}"],
    "test_accuracy_eig.py::test_hard_matrices": [f"{HOST}-float32-7"],
    "test_accuracy_eig.py::test_too_little_shared_memory": [f"complex64-33-4-{HOST}"],
    "test_accuracy_spectral.py::test_eigh_and_eigvalsh": [
        f"{HOST}-float32-{n}-{n}" for n in (9, 33)
    ],
    "digits/test_hermitian.py::test_each_value_of_a_definite_pencil_is_right": [
        f"{HOST}-float32-9"
    ],
    "digits/test_hermitian.py::test_the_values_of_a_larger_one_are_positive": [
        f"{HOST}-float32-33"
    ],
    "test_accuracy_spectral.py::test_svd": [f"{HOST}-float32-2-3"],
    "test_spectral_routes.py::test_lstsq_in_one_launch_agrees_with_its_parts": [
        f"{case}-{HOST}" for case in ("5-20-3-block", "13-3-2-warp")
    ],
    "digits/test_least_squares.py::test_columns_in_mixed_units": [f"float32-13-3-None-{HOST}"],
    "digits/test_least_squares.py::test_many_right_hand_sides_in_mixed_units": [
        f"complex128-20-5-{HOST}"
    ],
    "test_spectral_routes.py::test_too_little_shared_memory": [f"float32-{HOST}"],
    "training/test_gap_weights.py::test_it_agrees_with_the_portable_rule": [
        "float32-7-3-options1-gap_weights-torch-host-kernels",
        "complex64-33-33-options4-block_gap_weights-torch-host-kernels",
    ],
    "training/test_gap_weights.py::test_the_scales_of_real_values": [
        "float32-7-3-gap_weights-torch-host-kernels"
    ],
    "training/test_gap_weights.py::test_the_backward_pass_of_eig_takes_the_kernels": [
        "True-3-torch-host-kernels"
    ],
    "training/test_gap_weights.py::test_the_quotients_by_sums": [
        "float32-3-gap_weights-torch-host-kernels"
    ],
    "training/test_fused_gradient.py::test_it_agrees_with_the_formula": [
        "complex64-4-True-torch-host-kernels"
    ],
    "test_failed_factors.py::test_pivots_that_are_not_lapacks": [f"1-{HOST}-35-float64"],
    "test_matrix_exp.py::test_values": [f"13-float32-{HOST}", f"13-complex128-{HOST}"],
    "digits/test_eig.py::test_the_roots_of_a_polynomial": [HOST],
    "digits/test_exponential.py::test_beyond_a_block": [HOST],
    "test_two_rows_a_lane.py::test_failures": [f"{HOST}-float32-33"],
    "test_views.py::test_batches_broadcast": [f"{HOST}-a_batch5-b_shape5-solve"],
}


def run_sanitized(tests, cache):
    environment = sanitized_environment()
    # A sanitizer's report would die with the process if pytest captured the file descriptors.
    options = ["--sanitize", "--capture=sys", "-q", f"--override-ini=cache_dir={cache}"]
    command = [sys.executable, "-m", "pytest", *options, *tests]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_every_kernel_is_clean(tmp_path):
    tests = [f"tests/{test}[{case}]" for test, cases in SELECTION.items() for case in cases]
    result = run_sanitized(tests, tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{len(tests)} passed" in result.stdout
    libraries = [path.read_bytes() for path in tmp_path.rglob("*.so")]
    assert all(b"__asan_report" in code and b"__ubsan_handle" in code for code in libraries)
    for entry in HEADERS.glob("launch/entries/*.hpp"):
        symbol = f"xla_linalg_{entry.stem}_".encode()
        assert any(symbol in code for code in libraries), f"the selection misses {entry.name}"


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("short", "AddressSanitizer: heap-buffer-overflow"),
        ("misaligned", "runtime error: store to misaligned address"),
    ],
)
@pytest.mark.slow
def test_a_bad_buffer_is_caught(tmp_path, fault, report):
    result = run_sanitized([f"tests/kernels/bad_buffers.py::test_{fault}"], tmp_path)
    assert result.returncode != 0
    assert report in result.stderr, result.stdout + result.stderr
    assert "tile.hpp" in result.stderr
