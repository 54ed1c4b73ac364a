// The SVD of a matrix that is not wide: reflections to a real bidiagonal, then the QR iteration.
#pragma once

#include "bidiagonal_qr.hpp"
#include "normalization.hpp"
#include "reflections.hpp"

namespace xla_linalg {

// The triangle of a QR factorisation keeps the small singular values of columns that fall in size.
// A direct reduction can lose two digits of them. For a matrix this tall it also takes less work.
INLINE bool starts_with_triangle(int m, int n) { return n > 2 && m >= 8 * n / 5; }

// A = left S right^T, without a conjugate.
template <class T>
struct SingularValues {
  using Real = RealOf<T>;

  View<T> a;             // m x n, destroyed
  View<T> taus;          // n x 2, or n x 3 with a triangle
  View<Real> diagonals;  // n x 2. The first column gets the singular values, in falling order.
  View<Real> left_rotations, right_rotations;  // n x n, or 0 x n if no vectors are wanted
  View<T> left, right;                         // m x n or m x m, and n x n; or without columns
  View<T> triangle{};                          // n x n, or without columns for a direct reduction

  // Returns the failure code, which counts the columns that the caller's matrix has.
  ROUTINE IntOf<T> solve(int columns) const {
    const int n = a.columns;
    const auto normalization =
        Normalization<T>::of([&](auto visit) { a.each([&](int i, int j) { visit(a(i, j)); }); });
    const BoolOf<T> sparse = is_zero(a(a.rows - 1, 0));
    const Reflections<T> outer{a, &taus(0, taus.columns - 1), triangle.columns};
    for (int k = 0; k < outer.count; ++k) outer.eliminate_column(k);
    triangle.each([&](int i, int j) { triangle(i, j) = i <= j ? a(i, j) : T{}; });
    const View<T> b = triangle.columns > 0 ? triangle : a;
    const Reflections<T> q{b, &taus(0, 0), n}, p{b.transposed().from(1, 0), &taus(0, 1), n - 1};
    const Band<Real> band{&diagonals(0, 0), &diagonals(0, 1), n};
    for (int k = 0; k < n; ++k) {
      q.eliminate_column(k);
      if (k < p.count) p.eliminate_column(k);
      band.d[k] = real_part(b(k, k));
      band.e[k] = k < p.count ? real_part(b(k, k + 1)) : Real(0);
    }

    set_identity(left_rotations);
    set_identity(right_rotations);
    const auto converged = BidiagonalQr<Real>{band, left_rotations, right_rotations}.run(sparse);
    for (int k = 0; k < n; ++k) band.d[k] = band.d[k] / normalization.factor;
    if (left.columns > 0) {
      embed(left_rotations, left);
      q.apply(left.first_rows(b.rows));
      outer.apply(left);
      embed(right_rotations, right);
      p.apply(right.from(1, 0));
    }
    return normalization.code(converged, columns);
  }
};

}  // namespace xla_linalg
