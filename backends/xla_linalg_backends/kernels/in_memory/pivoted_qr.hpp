// Householder QR in which each step takes the longest column that is left, as LAPACK's geqp3.
#pragma once

#include "../householder.hpp"
#include "pivoting.hpp"

namespace xla_linalg {

// Its functions are collective, and end with a barrier.
template <class T, class Threads>
struct PivotedQr {
  using Real = RealOf<T>;
  using Int = IntOf<T>;

  View<T> a;
  T *vector, *taus;  // a column's entries, and a row's
  Real* squares;     // This and the next have an entry for each column.
  Int* order;

  // Leaves R in the upper triangle, and returns a failure code.
  INLINE Int factor() const {
    using Warp = typename Threads::Warp;
    Int bits = 0;
    Warp::each_entry(a.rows, a.columns,
                     [&](int i, int j) { bits = max(bits, exponent_bits(a(i, j))); });
    const auto normalization = Normalization<T>::for_exponent(Warp::maximum(bits));
    const Real scaling = min(normalization.factor, working_scale<Real>() * Real(0x1p30));
    Threads::each(0, a.columns, [&](int j) { order[j] = j; });
#pragma unroll 1
    for (int k = 0; k < steps(); ++k) {
      bring_longest_forward(k, scaling * working_scale<Real>(), normalization.finite);
      const View<T> x = a.from(k, k);
      const auto reflector = householder().make(x, [&](int i, T entry) { vector[i] = entry; });
      if (Threads::rank() == 0) {
        vector[0] = from_real<T>(1), x(0, 0) = from_real<T>(reflector.beta);
        taus[k] = reflector.tau;
      }
      Threads::sync();
      householder().apply(conjugate(reflector.tau), x.from(0, 1));
    }
    return normalization.code(true, a.columns);
  }

  INLINE View<T> q() const { return {a.entries, a.rows, steps(), a.down, a.across}; }
  INLINE void replace_r_by_q() const { householder().form(a, taus, steps(), q()); }

 private:
  INLINE int steps() const { return min(a.rows, a.columns); }
  INLINE Householder<T, Threads> householder() const { return {{vector, 1}}; }

  // The lengths are summed anew in each step. Downdating them would need a test for cancellation.
  INLINE void bring_longest_forward(int k, Real scaling, BoolOf<T> wanted) const {
    Threads::each(k, a.columns, [&](int j) {
      Real sum = 0;
      each_along(a.rows - k, [&](int i) { sum += squared_modulus(scale(a(k + i, j), scaling)); });
      squares[j] = sum;
    });
    Threads::sync();
    const auto longest =
        Largest<Real>::template of<Threads>(k, a.columns, [&](int j) { return squares[j]; });
    each_value(longest.index, wanted, k + 1, a.columns, [&](int j, BoolOf<T> mask) {
      Threads::each(0, a.rows, [&](int i) { swap_if(mask, a(i, k), a(i, j)); });
      if (Threads::rank() == 0) swap_if(mask, order[k], order[j]);
    });
    Threads::sync();
  }
};

}  // namespace xla_linalg
