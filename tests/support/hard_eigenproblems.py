"""Matrices that stall the QR iteration, overflow its back-substitution or mislead balancing."""

import numpy as np

from .families import Batch, adjoint, eps, extreme_scale, gaussian


def companion(roots):
    n = roots.shape[-1]
    a = np.zeros((len(roots), n, n), roots.dtype) + np.eye(n, k=-1)
    a[:, 0] = [-np.poly(row)[1:] for row in roots]
    return a


def graded(a, decades):
    """Return a similar matrix whose corners differ from a's by so many decades."""
    scales = np.logspace(0, decades, a.shape[-1])
    return a * (scales[:, None] / scales)


def hard_eigenproblems(n, dtype, count=1, seed=0):
    rng, wide = np.random.default_rng([n, seed]), np.result_type(dtype, np.float64)
    shape, decades = (count, n, n), np.log10(extreme_scale(dtype))
    random = gaussian(shape, wide, rng)
    q = np.linalg.qr(gaussian(shape, wide, rng)).Q
    small = 10.0 ** -rng.uniform(0, decades, (count, 1, 1))
    rounding = eps(dtype) ** rng.uniform(0.3, 1.2, (count, 1, 1))
    eye, above, corner = np.eye(n), np.eye(n, k=1), np.eye(n, k=1 - n)
    in_pairs = above * (np.arange(n) % 2)
    rotations = in_pairs - in_pairs.T
    falling = np.logspace(0, -decades / 2, n)
    kinds = {
        "gaussian": random,
        "near_underflow": random / extreme_scale(dtype),
        "near_overflow": random * extreme_scale(dtype),
        "zero": 0 * eye,
        "ones": np.ones((n, n)),
        "unitary": q,
        "skew": random - adjoint(random),
        "no_diagonal": np.triu(np.tril(random, 1), -1) * (1 - eye),
        "small_integers": rng.integers(-1, 2, shape),
        "cyclic_permutation": np.roll(eye, 1, axis=0),
        "weakly_coupled_swaps": abs(rotations) + rounding * (above - above.T - rotations),
        "near_identity": eye + random * rounding,
        "jordan_block": 2 * eye + above,
        "nilpotent": above.T,
        "hidden_jordan_block": q @ (eye + above) @ adjoint(q),
        "defective_pairs": rotations + np.eye(n, k=2),
        "repeated_pairs": q @ rotations @ adjoint(q),
        "jordan_block_with_a_corner": above + small * corner,
        "nearly_triangular": np.triu(random) + small * corner,
        "nearly_nilpotent": np.triu(random, 1) + small * np.tril(random),
        "hessenberg": np.triu(random, -1) * np.where(above.T, np.linspace(1, 0.01, n), 1),
        "badly_scaled": graded(random, decades),
        "badly_scaled_band": graded(np.triu(np.tril(random, 1), -1), decades),
        "falling": random * falling * falling[:, None],
        "rising": (random * falling * falling[:, None])[:, ::-1, ::-1],
        "scattered": random * 10.0 ** (rng.uniform(-1, 1, shape) * decades / 2),
        "sparse": random * 10.0 ** rng.uniform(-6, 6, shape) * (rng.uniform(size=shape) < 2 / n),
        "companion": companion(random[:, 0] / 2),
        "companion_of_spread_roots": companion(random[:, 0] * np.logspace(-3, 0, n) * 4),
        "companion_of_one_root": companion(np.full((1, n), 0.5)),
    }
    matrices = np.concatenate([np.broadcast_to(x, shape) for x in kinds.values()])
    return Batch(matrices.astype(dtype), np.repeat(list(kinds), count))
