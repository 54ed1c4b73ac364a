"""The errors of large matrices in single precision are at most twice those of torch's routines."""

from functools import cache

import numpy as np
import pytest

from xla_linalg import linalg

from ..support import targets
from ..support.families import adjoint, eps, extreme_scale, gaussian

SINGULAR = ("ones", "blocks_of_ones", "rank_one", "half_rank", "kernel", "graded_half_rank")


@cache
def families(n, dtype, hermitian):
    """Return a matrix for each name, in double precision. Only one Hermitian one is indefinite."""
    wide, steps = np.result_type(dtype, "float64"), np.arange(n)
    x, y = gaussian((2, n, n), wide, seed=n)
    left = np.linalg.qr(x).Q
    right = adjoint(left) if hermitian else np.linalg.qr(y).Q
    units = np.random.default_rng(n).permutation(np.geomspace(1e2, 1e-2, n))
    spectra = {
        "plain": np.linspace(1, 3, n),
        "rank_one": steps == 0,
        "half_rank": np.maximum(np.linspace(1, -1, n), 0),
        "two_clusters": 1 + steps % 2,
        "one_cluster": 1 + steps * eps(dtype),
        "ill_conditioned": np.geomspace(1, 1e-5, n),
    }
    found = {name: left * values @ right for name, values in spectra.items()}
    found |= {
        "gaussian": x + adjoint(x) if hermitian else x,
        "ones": np.ones((n, n)),
        "blocks_of_ones": steps % 3 == steps[:, None] % 3,
        "ones_and_identity": np.ones((n, n)) + np.eye(n),
        "kernel": np.exp(-(((steps - steps[:, None]) * 8 / n) ** 2)),
        "graded": found["plain"] * units * units[:, None],
        "graded_half_rank": found["half_rank"] * units * units[:, None],
        "tiny": found["plain"] / extreme_scale(dtype),
        "huge": found["plain"] * extreme_scale(dtype),
    }
    return {name: (a + adjoint(a) * 1.0) / 2 if hermitian else a for name, a in found.items()}


def inputs(function, n, dtype):
    found = dict(families(n, dtype, function in ("eigh", "eigvalsh", "cholesky")))
    if function in ("cholesky", "inv", "solve"):
        left_out = *SINGULAR, "gaussian" * (function == "cholesky")
        found = {name: a for name, a in found.items() if name not in left_out}
    if function == "matrix_exp":
        found = {name: 8 * a / np.linalg.norm(a, 2) for name, a in found.items() if name != "huge"}
    return list(found), np.stack([*found.values()]).astype(dtype)


def wide(x):
    return x.cdouble() if x.is_complex() else x.double()


def norm(x):
    """The 2-norm, by the power method."""
    v = x.new_tensor(gaussian((x.shape[-1], 4), "float64"))
    for factor in (x, x.mH) * 8:
        v = factor @ v
        lengths = v.norm(dim=-2, keepdim=True)
        v = v / lengths.clamp(1e-300)
    return lengths.amax((-2, -1))


def errors(torch, routines, function, given):
    """Return each measure of each matrix's error, in roundings."""
    a, eye = wide(given), torch.eye(given.shape[-1], device=given.device)
    operands = (given, given.flip(-1).cumsum(-1)[..., :40]) if function == "solve" else (given,)
    if function in ("inv", "solve"):  # torch takes a tiny complex matrix for a singular one.
        result = getattr(routines, f"{function}_ex")(*operands)[0]
    else:
        result = getattr(routines, function)(*operands)
    match function, *map(wide, result if isinstance(result, tuple) else [result]):
        case "cholesky", lower:
            found = {"residual": norm(lower @ lower.mH - a) / norm(a)}
        case "lu", permutation, lower, upper:
            found = {"residual": norm(permutation @ lower @ upper - a) / norm(a)}
        case "inv" | "solve", x:
            b = wide(operands[1]) if function == "solve" else eye
            found = {"residual": norm(a @ x - b) / (norm(a) * norm(x))}
        case "qr", q, r:
            found = {"residual": norm(q @ r - a) / norm(a), "orthogonality": norm(q.mH @ q - eye)}
        case "eigh", w, v:
            residual = norm(v * w[..., None, :] @ v.mH - a) / norm(a)
            found = {"residual": residual, "orthogonality": norm(v.mH @ v - eye)}
        case "svd", u, s, vh:
            residual = norm(u * s[..., None, :] @ vh - a) / norm(a)
            orthogonality = norm(u.mH @ u - eye).maximum(norm(vh @ vh.mH - eye))
            found = {"residual": residual, "orthogonality": orthogonality}
        case _, y:
            exact = getattr(torch.linalg, function)(a)
            size = norm if function == "matrix_exp" else lambda x: x.abs().amax(-1)
            found = {"error": size(y - exact) / size(exact)}
    return {name: x.cpu().numpy() / eps("float32") for name, x in found.items()}


FUNCTIONS = ["cholesky", "lu", "inv", "solve", "qr", "matrix_exp"]
FUNCTIONS += ["eigh", "eigvalsh", "svd", "svdvals"]


@targets.only(targets.GRID)
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(("n", "copies"), [(128, 1), (150, 1), (515, 1), (515, 10), (1024, 1)])
def test_errors_are_within_twice_the_vendors(target, function, dtype, n, copies, monkeypatch):
    """Under five roundings the ratio is luck, since each is a sum of a few of either sign."""
    import torch

    names, a = inputs(function, n, dtype)
    theirs = errors(torch, torch.linalg, function, target.put(a))
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    ours = errors(torch, linalg, function, target.put(np.tile(a, (copies, 1, 1))))
    assert any(isinstance(x, targets.GridCall) for x in target.launched)
    # Some of torch's routines break down on the tiny and the huge matrix.
    is_right = np.max([*theirs.values()], axis=0) < 30 * n
    theirs = {measure: np.where(is_right, x, n) for measure, x in theirs.items()}
    worse = {
        (name, measure): (own, peer)
        for measure in theirs
        for name, own, peer in zip(names, ours[measure], theirs[measure], strict=False)
        if not own <= max(2 * peer, 5)
    }
    assert not worse
