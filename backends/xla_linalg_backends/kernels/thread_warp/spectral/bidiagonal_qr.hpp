// The QR iteration of Golub and Kahan on a real bidiagonal matrix, with the zero shift of Demmel
// and Kahan for blocks that are ill conditioned.
#pragma once

#include "bulge_chase.hpp"

namespace xla_linalg {

template <class Real>
struct BidiagonalQr {
  Band<Real> band;
  // Any number of rows, whose columns are rotated and sorted with the band.
  View<Real> left_rotations, right_rotations;

  // Leaves the singular values in d, in falling order, and says whether they converged.
  // For `sparse`, see `BidiagonalDeflation`.
  INLINE BoolOf<Real> run(BoolOf<Real> sparse) const {
    BidiagonalDeflation<Real> deflation(band.n, sparse, band.d[0]);
    const auto sweep = [&](const ActiveBlock<Real>& block) {
      const BoolOf<Real> shifts = deflation.allows_shift(block.first);
      if (any(!shifts && block.last > 0)) sweep_without_shift(block, !shifts);
      sweep_with_shift(block, shifts);
    };
    const auto converged = band.iterate(sweep, deflation);
    put_in_order();
    return converged;
  }

  INLINE void sweep_with_shift(const ActiveBlock<Real>& block, BoolOf<Real> wanted) const {
    Real *d = band.d, *e = band.e;
    const Real shift = bidiagonal_shift(block);
    Real bulge = 0;
#pragma unroll
    for (int k = 0; k + 1 < band.n; ++k) {
      const BoolOf<Real> active = wanted && block.spans(k), chasing = active && block.first != k;
      if (!any(active)) continue;
      Real& above = e[k > 0 ? k - 1 : band.n - 1];
      Real x = above, y = bulge;
      if (any(active && !chasing)) {
        const FirstColumn<Real> start(d[k], e[k], shift);
        x = choose(chasing, x, start.x), y = choose(chasing, y, start.y);
      }
      const Rotation<Real> of_columns(x, y, active);
      above = choose(chasing, of_columns.length, above);
      const Rotation<Real> of_rows =
          chase_bidiagonal_bulge(of_columns, d[k], e[k], d[k + 1], e[k + 1], bulge, active);
      of_columns.rotate(right_rotations, k);
      of_rows.rotate(left_rotations, k);
    }
  }

  INLINE void sweep_without_shift(const ActiveBlock<Real>& block, BoolOf<Real> wanted) const {
    Real *d = band.d, *e = band.e;
    ZeroShiftSweep<Real> chase;
#pragma unroll
    for (int k = 0; k + 1 < band.n; ++k) {
      const BoolOf<Real> active = wanted && block.spans(k), ends = active && block.last == k + 1;
      chase.step(e[k > 0 ? k - 1 : band.n - 1], d[k], e[k], d[k + 1], active, ends);
      chase.of_columns.rotate(right_rotations, k);
      chase.of_rows.rotate(left_rotations, k);
    }
  }

  INLINE void put_in_order() const {
#pragma unroll
    for (int k = 0; k < band.n; ++k) {
      const auto v = right_rotations[k];
#pragma unroll
      for (int i = 0; i < right_rotations.rows; ++i) v[i] = choose(band.d[k] < 0, -v[i], v[i]);
      band.d[k] = fabs(band.d[k]);
    }
    band.template sort<false>([&](int i, int j, BoolOf<Real> where) {
      swap_columns_if(where, left_rotations, i, j);
      swap_columns_if(where, right_rotations, i, j);
    });
  }
};

}  // namespace xla_linalg
