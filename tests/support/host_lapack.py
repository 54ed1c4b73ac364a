"""Stands in for cuSOLVER, so that the rest of its routes can be tested without a GPU."""

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs


def each(name, x, *others):
    """Yield each batch index, the routine, and its operands. The arrays hold transposes."""
    for index in np.ndindex(x.shape[:-2]):
        assert all(y[index].flags.c_contiguous for y in (x, *others))
        operands = [y[index].T for y in (x, *others)]
        find = get_blas_funcs if name == "trsm" else get_lapack_funcs
        prefixed = name.replace("or", "un") if name[:2] == "or" and x.dtype.kind == "c" else name
        yield index, find(prefixed, dtype=x.dtype), *operands


class HostLapack:
    def __init__(self, handles, backend, device):
        pass

    def getrf(self, lu):
        assert np.isfinite(lu).all()
        pivots = np.empty((*lu.shape[:-2], min(lu.shape[-2:])), np.int32)
        for index, getrf, a in each("getrf", lu):
            a[...], pivots[index], _ = getrf(a)
        return pivots + 1

    def getrs(self, x, lu, pivots, adjoint):
        assert ((pivots >= 1) & (pivots <= lu.shape[-1])).all()
        for _, getrs, b, a, exchanges in each("getrs", x, lu, pivots):
            b[...] = getrs(a, exchanges - 1, b, trans=2 * adjoint)[0]

    def trsm(self, x, a, upper, unit, adjoint):
        for _, trsm, b, triangle in each("trsm", x, a):
            b[...] = trsm(1, triangle, b, lower=not upper, trans_a=2 * adjoint, diag=unit)

    def potrf(self, factor):
        assert np.isfinite(factor).all()
        info = np.empty((*factor.shape[:-2], 1), np.int32)
        for index, potrf, a in each("potrf", factor):
            a[...], info[index] = potrf(a, lower=True, clean=False)
            a[np.triu_indices_from(a, 1)] = 7  # cuSOLVER may use this triangle as it likes.
        return info

    def geqrf(self, packed):
        assert abs(packed).max() < 8
        tau = np.empty((*packed.shape[:-2], min(packed.shape[-2:])), packed.dtype)
        for index, geqrf, a in each("geqrf", packed):
            a[...], tau[index], *_ = geqrf(a)
        return tau

    def gesvdp(self, a, complete):
        """Like cuSOLVER's, it perturbs a matrix that is nearly singular."""
        u, s, vh = np.linalg.svd(a.mT, full_matrices=complete)
        a[...] = np.nan
        s += s[..., :1] * np.finfo(s.dtype).eps  # Its errors are relative to the largest value.
        s += (s[..., -1:] < 1e-6 * s[..., :1]) * s[..., :1] / 10
        return u.mT.copy(), s, vh.conj()

    def orgqr(self, q, tau):
        vectors, q[...] = q.copy(), np.eye(*q.shape[-2:])
        self.ormqr(q, vectors, tau, adjoint=False)

    def ormqr(self, c, vectors, tau, adjoint):
        operation = "N" if not adjoint else "C" if c.dtype.kind == "c" else "T"
        for _, ormqr, y, a, taus in each("ormqr", c, vectors, tau) if tau.size else ():
            y[...] = ormqr("L", operation, a[:, : len(taus)], taus, y, 64 * y.shape[1])[0]
