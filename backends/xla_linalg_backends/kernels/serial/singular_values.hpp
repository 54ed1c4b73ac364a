// The SVD of a matrix that is not wide: reflections to a real bidiagonal, then the QR iteration of
// Golub and Kahan, with the zero shift of Demmel and Kahan for blocks that are nearly singular.
#pragma once

#include "chase.hpp"
#include "normalization.hpp"
#include "reflections.hpp"

namespace xla_linalg {

// A = left S right^T, without a conjugate.
template <class T>
struct SingularValues {
  using Real = RealOf<T>;

  View<T> a;             // m x n, destroyed
  View<T> taus;          // n x 2
  View<Real> diagonals;  // n x 2. The first column gets the singular values, in falling order.
  View<Real> left_rotations, right_rotations;  // n x n, or 0 x n if no vectors are wanted
  View<T> left, right;                         // m x n or m x m, and n x n; or without columns

  // Returns the failure code, which counts the columns that the caller's matrix has.
  ROUTINE IntOf<T> solve(int columns) const {
    const int n = a.columns;
    const auto normalization =
        Normalization<T>::of([&](auto visit) { a.each([&](int i, int j) { visit(a(i, j)); }); });
    const Reflections<T> q{a, &taus(0, 0), n}, p{a.transposed().from(1, 0), &taus(0, 1), n - 1};
    const Band<Real> band{&diagonals(0, 0), &diagonals(0, 1), n};
#pragma unroll
    for (int k = 0; k < n; ++k) {
      q.eliminate_column(k);
      if (k < p.count) p.eliminate_column(k);
      band.d[k] = real_part(a(k, k));
      band.e[k] = k < p.count ? real_part(a(k, k + 1)) : Real(0);
    }

    set_identity(left_rotations);
    set_identity(right_rotations);
    const auto converged = band.iterate([&](const auto& block) { sweep(band, block); });
    put_in_order(band);
#pragma unroll
    for (int k = 0; k < n; ++k) band.d[k] = band.d[k] / normalization.factor;
    if (left.columns > 0) {
      embed(left_rotations, left);
      q.apply(left);
      embed(right_rotations, right);
      p.apply(right.from(1, 0));
    }
    return normalization.code(converged, columns);
  }

  INLINE void sweep(const Band<Real>& band, const ActiveBlock<Real>& block) const {
    Real least = fabs(block.bottom), greatest = least;
#pragma unroll
    for (int k = 0; k + 1 < band.n; ++k) {
      const Real size = fabs(band.d[k]);
      least = choose(block.spans(k), min(least, size), least);
      greatest = choose(block.spans(k), max(greatest, max(size, fabs(band.e[k]))), greatest);
    }
    const BoolOf<T> singular = is_nearly_singular(least, greatest);
    if (any(singular && block.last > 0)) sweep_without_shift(band, block, singular);
    sweep_with_shift(band, block, !singular);
  }

  INLINE void sweep_with_shift(const Band<Real>& band, const ActiveBlock<Real>& block,
                               BoolOf<T> wanted) const {
    Real *d = band.d, *e = band.e;
    const Real shift = bidiagonal_shift(block);
    Real bulge = 0;
#pragma unroll
    for (int k = 0; k + 1 < band.n; ++k) {
      const BoolOf<T> active = wanted && block.spans(k), chasing = active && block.first != k;
      if (!any(active)) continue;
      Real& above = e[k > 0 ? k - 1 : band.n - 1];
      Real x = above;
      if (any(active && !chasing)) x = choose(chasing, x, shifted_square(d[k], shift));
      const Rotation<Real> of_columns(x, choose(chasing, bulge, e[k]), active);
      above = choose(chasing, of_columns.length, above);
      const Rotation<Real> of_rows =
          chase_in_bidiagonal(of_columns, d[k], e[k], d[k + 1], e[k + 1], bulge, active);
      of_columns.turn(right_rotations, k);
      of_rows.turn(left_rotations, k);
    }
  }

  INLINE void sweep_without_shift(const Band<Real>& band, const ActiveBlock<Real>& block,
                                  BoolOf<T> wanted) const {
    Real *d = band.d, *e = band.e;
    UnshiftedChase<Real> chase;
#pragma unroll
    for (int k = 0; k + 1 < band.n; ++k) {
      const BoolOf<T> active = wanted && block.spans(k), ends = active && block.last == k + 1;
      chase.step(e[k > 0 ? k - 1 : band.n - 1], d[k], e[k], d[k + 1], active, ends);
      chase.of_columns.turn(right_rotations, k);
      chase.of_rows.turn(left_rotations, k);
    }
  }

  INLINE void put_in_order(const Band<Real>& band) const {
#pragma unroll
    for (int k = 0; k < band.n; ++k) {
      const auto v = right_rotations[k];
#pragma unroll
      for (int i = 0; i < right_rotations.rows; ++i) v[i] = choose(band.d[k] < 0, -v[i], v[i]);
      band.d[k] = fabs(band.d[k]);
    }
    band.template sort<false>([&](int i, int j, BoolOf<T> where) {
      swap_columns_if(where, left_rotations, i, j);
      swap_columns_if(where, right_rotations, i, j);
    });
  }
};

}  // namespace xla_linalg
