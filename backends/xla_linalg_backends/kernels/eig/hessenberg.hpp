// Reflections to upper Hessenberg form.
#pragma once

#include "../householder.hpp"
#include "indexing.hpp"

namespace xla_linalg::eig {

// Replaces a by Q^H a Q, and z by z Q. Collective, between barriers.
template <class Threads, class T>
INLINE void reduce_to_hessenberg(View<T> a, View<T> z) {
  if constexpr (sizeof(BoolOf<T>) > sizeof(bool)) {  // A SIMD pack of triangles needs none.
    bool is_full = false;
    for (int j = 0; j < a.rows && !is_full; ++j) {
      for (int i = j + 1; i < a.rows && !is_full; ++i) is_full = any(!is_zero(a(i, j)));
    }
    if (!is_full) return;
  }
  for (int k = 1; k + 1 < a.rows; ++k) {
    const View<T> x = a.from(k, k - 1);
    const Householder<T, Threads> householder{x[0]};
    const auto reflector = householder.make(x);
    if (Threads::rank() == 0) x(0, 0) = T{1};
    Threads::sync();
    householder.apply(conjugate(reflector.tau), x.from(0, 1));
    householder.template apply<true>(reflector.tau, a.transposed().from(k, 0));
    householder.template apply<true>(reflector.tau, z.transposed().from(k, 0));
    Threads::each(0, x.rows, [&](int i) { x(i, 0) = i == 0 ? from_real<T>(reflector.beta) : T{}; });
  }
  Threads::sync();
}

}  // namespace xla_linalg::eig
