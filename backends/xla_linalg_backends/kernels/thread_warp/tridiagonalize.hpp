// Householder's reduction of a Hermitian fragment to a real tridiagonal matrix.
#pragma once

#include "householder_vector.hpp"

namespace xla_linalg {

// Collective. Destroys `a`, and fills the diagonal d and the off-diagonal e, which ends with a
// zero. `on_reflector(v, first, tau)` gets each reflector, gathered. A single thread uses only the
// upper triangle, which halves its work. Several use whole rows, so that no sum crosses threads.
template <class T, int N, class Threads, class OnReflector>
INLINE void tridiagonalize(Fragment<T, N, N, Threads>& a, RealOf<T>* d, RealOf<T>* e,
                           OnReflector on_reflector) {
  using Real = RealOf<T>;
  constexpr bool upper = Threads::size == 1;
  const auto n = a.rows;
  n.each_from(0, [&](int k) {
    const int first = k + 1;
    d[k] = real_part(a.entry(k, k));
    e[k] = 0;
    if (first == n) return;
    HouseholderVector<T, N, Threads> v, w;
    v.n = w.n = n;
    const auto reflector =
        v.make(first, [&](int r) { return upper ? conjugate(a.at[k][r]) : a.at[r][k]; });
    e[k] = reflector.beta;
    const auto& whole_v = v.gathered(first);
    on_reflector(whole_v, first, reflector.tau);
    if (first + 1 == n) return;  // A 1 x 1 block is left as it is.

    // The trailing matrix B becomes H^H B H = B - v w^H - w v^H, for p = tau B v and
    // w = p - (conj(tau) v^H p / 2) v.
    Real form = 0;  // v^H B v
    v.slots_from(first, [&](int r) { w.at[r] = T{}; });
    v.slots_from(first, [&](int r) {
      const T v_r = v.at[r];
      T sum = w.at[r];
      if constexpr (upper) sum = add_scaled(sum, v_r, real_part(a.at[r][r]));
      n.each_from(upper ? r + 1 : first, [&](int j) {
        sum = add_product(sum, a.at[r][j], whole_v.at[j]);
        if constexpr (upper) w.at[j] = add_product(w.at[j], conjugate(a.at[r][j]), v_r);
      });
      if constexpr (!upper) sum = choose(Threads::global_index(r) >= first, sum, T{});
      form += real_part(multiply(conjugate(v_r), sum));
      w.at[r] = multiply(reflector.tau, sum);
    });
    const Real correction = Real(-0.5) * squared_modulus(reflector.tau) * Threads::sum(form);
    v.slots_from(first, [&](int r) { w.at[r] = add_scaled(w.at[r], v.at[r], correction); });
    const auto& whole_w = w.gathered(first);
    v.slots_from(first, [&](int r) {
      const T v_r = v.at[r], w_r = w.at[r];
      n.each_from(upper ? r : first, [&](int j) {
        const T x = subtract_product(a.at[r][j], v_r, conjugate(whole_w.at[j]));
        a.at[r][j] = subtract_product(x, w_r, conjugate(whole_v.at[j]));
      });
    });
  });
}

}  // namespace xla_linalg
