// The SVD of a matrix that is not wide: reflections to a real bidiagonal, then the QR iteration.
#pragma once

#include "bidiagonal_qr.hpp"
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
    const BoolOf<T> sparse = is_zero(a(a.rows - 1, 0));
    const Reflections<T> q{a, &taus(0, 0), n}, p{a.transposed().from(1, 0), &taus(0, 1), n - 1};
    const Band<Real> band{&diagonals(0, 0), &diagonals(0, 1), n};
    for (int k = 0; k < n; ++k) {
      q.eliminate_column(k);
      if (k < p.count) p.eliminate_column(k);
      band.d[k] = real_part(a(k, k));
      band.e[k] = k < p.count ? real_part(a(k, k + 1)) : Real(0);
    }

    set_identity(left_rotations);
    set_identity(right_rotations);
    const auto converged = BidiagonalQr<Real>{band, left_rotations, right_rotations}.run(sparse);
    for (int k = 0; k < n; ++k) band.d[k] = band.d[k] / normalization.factor;
    if (left.columns > 0) {
      embed(left_rotations, left);
      q.apply(left);
      embed(right_rotations, right);
      p.apply(right.from(1, 0));
    }
    return normalization.code(converged, columns);
  }
};

}  // namespace xla_linalg
