"""Each error names the function and the cause."""

import numpy as np
import pytest
import scipy.sparse
import torch

from xla_linalg import explain, linalg, namespace

from .support import targets
from .support.calls import CALLS, directly

SQUARE_ONLY = ["inv", "inv_ex", "inv_slogdet", "det", "slogdet", "cholesky", "eigh", "eigvals"]


@targets.only(targets.LIBRARY + targets.GPU_KERNELS + targets.JAX_KERNELS)
@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        *(
            (name, [(5, 3, 4)], {}, r"\(\.\.\., n, n\).*\(5, 3, 4\): not square")
            for name in SQUARE_ONLY
        ),
        ("inv", [(3,)], {}, r"\(3,\): too few dimensions"),
        ("svd", [()], {}, r"\(\.\.\., m, n\).*too few dimensions"),
        ("solve", [(3, 3), (4, 2)], {}, r"\(3, 3\) and \(4, 2\): n is both 3 and 4"),
        ("solve", [(5, 3, 3), (5, 3)], {}, r"\(\.\.\., n, k\) or \(n,\).*n is both 3 and 5"),
        ("solve", [(2, 3, 3), (4, 3, 1)], {}, r"batch axes \(2,\) and \(4,\).*do not broadcast"),
        ("cholesky_solve", [(4, 2), (3, 3)], {}, r"got \(3, 3\) for factor and \(4, 2\) for b"),
        ("lu_solve", [(3, 3), (4,), (3, 1)], {}, r"\(4,\) for pivots: n is both 3 and 4"),
        ("solve_triangular", [(3, 4), (3,)], {"upper": True}, "not square"),
        ("orgqr", [(4, 2), (3,)], {}, r"at most min\(m, n\) entries of tau"),
        ("ormqr", [(4, 2), (2,), (3, 4)], {}, "m is both 4 and 3"),
        ("matmul", [(2, 3), (4, 2)], {}, "k is both 3 and 4"),
        ("matmul", [(), (3,)], {}, "too few dimensions"),
        ("cross", [(2,), (2,)], {}, "needs length 3"),
        ("cross", [(3,), (1,)], {}, "needs equal lengths"),
        ("vecdot", [(2, 3), (4, 3)], {}, "do not broadcast"),
        ("vecdot", [(3, 3), (3,)], {"axis": 0}, "ambiguous"),
        ("vecdot", [(3, 3), (3,)], {"axis": -2}, "axis -2 is out of range"),
        ("outer", [(2, 2), (2,)], {}, "needs two 1-D arrays"),
        ("tensordot", [(2, 1), (3, 2)], {"axes": 1}, "contracted axes of equal sizes"),
        ("tensordot", [(2,), (2,)], {}, "cannot contract 2 axes"),
        ("tensordot", [(2,), (2,)], {"axes": ([0],)}, "two sequences"),
        ("vector_norm", [(2, 2)], {"axis": (0, -2)}, "needs distinct axes"),
        ("matrix_norm", [(2, 2)], {"ord": 3}, "ord must be one of"),
        ("qr", [(2, 2)], {"mode": "r"}, "mode must be one of"),
        ("pinv", [(2, 2)], {"rtol": -1.0}, "must not be negative"),
        ("matrix_rank", [(3, 2, 2)], {"rtol": np.ones(2)}, "do not broadcast"),
    ],
)
def test_wrong_shapes_and_values(target, name, shapes, options, message):
    with pytest.raises(ValueError, match=f"^{name}: .*{message}"):
        target.run(getattr(linalg, name), *map(np.ones, shapes), **options)


@pytest.mark.parametrize("call", CALLS, ids=str)
@pytest.mark.parametrize("method", [directly, explain])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (np.ndarray.tolist, "but got list"),
        (lambda x: None, "but got NoneType"),
        (np.ma.masked_array, "masked"),
        (lambda x: scipy.sparse.csr_array(np.eye(3)), "sparse"),
        (lambda x: x.astype(object), "but got object"),
        (lambda x: x.astype(np.longdouble), "up to double precision"),
    ],
)
def test_things_that_are_not_plain_arrays(call, method, spoil, message):
    arrays = call.arrays((), 3, "float64")
    call.on(directly, arrays)  # A cached plan must not let them through.
    for position, x in enumerate(arrays):
        with pytest.raises(TypeError, match=f"^{call.name}: .*{message}"):
            call.on(method, [*arrays[:position], spoil(x), *arrays[position + 1 :]])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_sparse_and_nested_tensors():
    dense = torch.eye(3)
    for x in (dense.to_sparse(), dense.to_sparse_csr(), torch.nested.nested_tensor([dense])):
        with pytest.raises(
            TypeError, match=r"^solve: needs a dense tensor, but got .*(sparse|nested)"
        ):
            linalg.solve(dense, x)


@targets.only(["torch-cpu-library", *targets.GPU_KERNELS])
def test_mixed_libraries(target):
    for function in (linalg.solve, linalg.matmul, namespace):
        message = (
            f"^{function.__name__}: needs arrays of one library, but got {target.library} and numpy"
        )
        with pytest.raises(TypeError, match=message):
            function(target.put(np.eye(2)), np.eye(2))


@targets.only(["torch-cpu-library", "torch-cuda-kernels"])
def test_mixed_devices(target):
    here, there = target.put(np.eye(2)), torch.eye(2, device="cpu" if target.on_gpu else "meta")
    with pytest.raises(
        ValueError, match=f"^solve: .*one device, but got {here.device} and {there.device}"
    ):
        linalg.solve(here, there)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: linalg.matrix_power(x, 2.0), "matrix_power: n must be an integer"),
        (lambda x: linalg.cholesky(x, upper="L"), "cholesky: upper must be True or False"),
        (lambda x: linalg.vector_norm(x, ord="fro"), "vector_norm: ord must be a real number"),
        (lambda x: linalg.pinv(x, rtol=1j), "pinv: rtol must be a real number"),
        (lambda x: linalg.pinv(x, rtol=np.array(1j)), "pinv: needs a real tolerance"),
        (lambda x: linalg.matmul(x > 0, x > 0), "matmul: needs a numeric dtype, but got bool"),
        (lambda x: explain(np.linalg.inv, x), "explain: needs a function of xla_linalg.linalg"),
        (lambda x: namespace(1.0, None), "namespace: needs at least one array"),
        (lambda x: namespace([x]), "namespace: .* but got list"),
    ],
)
def test_wrong_types(mistake, message):
    linalg.matrix_power(np.eye(2), 2)
    with pytest.raises(TypeError, match=f"^{message}"):
        mistake(np.eye(2))


def test_pivots_must_be_integers():
    with pytest.raises(TypeError, match=r"^lu_solve: needs integer pivots, but got float64"):
        linalg.lu_solve(np.eye(2), np.array([1.0, 2.0]), np.ones(2))
