// Eigenvalues of a Hermitian matrix: reflections to a real tridiagonal, then the shifted QR
// iteration. See Golub and Van Loan, Matrix Computations, section 8.3.
#pragma once

#include "normalization.hpp"
#include "reflections.hpp"
#include "tridiagonal_qr.hpp"

namespace xla_linalg {

template <class T>
struct HermitianEigen {
  using Real = RealOf<T>;

  View<T> a;             // n x n. Its lower triangle is read, and destroyed.
  View<T> scratch;       // n x 2
  View<Real> diagonals;  // n x 2. The first column gets the eigenvalues, in rising order.
  View<Real> rotations;  // n x n, or 0 x n if no vectors are wanted
  View<T> vectors;       // n x n, or n x 0

  // Returns the failure code.
  ROUTINE IntOf<T> solve() const {
    const int n = a.rows;
    for (int k = 0; k < n; ++k) a(k, k) = as_diagonal_entry(a(k, k));
    const auto normalization = Normalization<T>::of([&](auto visit) {
      for (int j = 0; j < n; ++j) {
        for (int i = j; i < n; ++i) visit(a(i, j));
      }
    });
    const Reflections<T> q{a.from(1, 0), &scratch(0, 0), n - 1};
    const Band<Real> band{&diagonals(0, 0), &diagonals(0, 1), n};
    for (int k = 0; k < n; ++k) {
      if (k < q.count) reflect_both_sides(q, k);
      band.d[k] = real_part(a(k, k));
      band.e[k] = k < q.count ? real_part(a(k + 1, k)) : Real(0);
    }

    set_identity(rotations);
    const auto converged = TridiagonalQr<Real>{band, rotations}.run();
    for (int k = 0; k < n; ++k) band.d[k] = band.d[k] / normalization.factor + 0;
    if (vectors.columns > 0) {
      embed(rotations, vectors);
      q.apply(vectors.from(1, 0));
    }
    return normalization.code(converged, n);
  }

  // Makes H_k, and replaces the trailing matrix B by H^H B H = B - v w^H - w v^H.
  INLINE void reflect_both_sides(const Reflections<T>& q, int k) const {
    q.make(k);
    const View<T> b = a.from(k + 1, k + 1);
    const auto v = a.from(k + 1, k)[0], w = scratch[1];
    const T beta = v[0], tau = q.taus[k];
    v[0] = T{1};
    for (int i = 0; i < b.rows; ++i) w[i] = T{};
    Real form = 0;  // v^H B v
    for (int j = 0; j < b.rows; ++j) {
      const T v_j = v[j];
      T sum = add(w[j], scale(v_j, real_part(b(j, j))));
      for (int i = j + 1; i < b.rows; ++i) {
        w[i] = add_product(w[i], b(i, j), v_j);
        sum = add_product(sum, conjugate(b(i, j)), v[i]);
      }
      form += real_part(multiply(conjugate(v_j), sum));
      w[j] = multiply(tau, sum);
    }
    const Real correction = Real(-0.5) * squared_modulus(tau) * form;
    for (int i = 0; i < b.rows; ++i) w[i] = add(w[i], scale(v[i], correction));
    for (int j = 0; j < b.rows; ++j) {
      const T v_j = conjugate(v[j]), w_j = conjugate(w[j]);
      for (int i = j; i < b.rows; ++i) {
        b(i, j) = subtract_product(subtract_product(b(i, j), v[i], w_j), w[i], v_j);
      }
    }
    v[0] = beta;
  }
};

}  // namespace xla_linalg
