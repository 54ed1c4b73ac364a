// The shifted QR iteration on a real tridiagonal matrix.
#pragma once

#include "bulge_chase.hpp"

namespace xla_linalg {

template <class Real>
struct TridiagonalQr {
  Band<Real> band;
  View<Real> rotations;  // any number of rows, whose columns are rotated and sorted with the band

  // Leaves the eigenvalues in d, in rising order, and says whether they converged.
  INLINE BoolOf<Real> run() const {
    const auto converged = band.iterate([&](const auto& block) { sweep(block); });
    band.template sort<true>(
        [&](int i, int j, BoolOf<Real> where) { swap_columns_if(where, rotations, i, j); });
    return converged;
  }

  INLINE void sweep(const ActiveBlock<Real>& block) const {
    Real *d = band.d, *e = band.e;
    const Real shift = tridiagonal_shift(block);
    Real bulge = 0;
#pragma unroll
    for (int k = 0; k + 1 < band.n; ++k) {
      const BoolOf<Real> active = block.spans(k), chasing = active && block.first != k;
      if (!any(active)) continue;
      Real& above = e[k > 0 ? k - 1 : band.n - 1];
      const Rotation<Real> rotation(choose(chasing, above, d[k] - shift),
                                    choose(chasing, bulge, e[k]), active);
      above = choose(chasing, rotation.length, above);
      chase_tridiagonal_bulge(rotation, d[k], e[k], d[k + 1], e[k + 1], bulge);
      rotation.rotate(rotations, k);
    }
  }
};

}  // namespace xla_linalg
