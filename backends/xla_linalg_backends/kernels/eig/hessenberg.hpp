// Reflections to upper Hessenberg form.
#pragma once

#include "../thread_warp/reflector.hpp"
#include "indexing.hpp"

namespace xla_linalg::eig {

// Replaces a by Q^H a Q, and z by z Q. Collective, between barriers.
template <class Threads, class T>
INLINE void reduce_to_hessenberg(View<T> a, View<T> z) {
  const int n = a.rows;
  for (int k = 1; k + 1 < n; ++k) {
    const auto v = a[k - 1];
    const auto reflector = Reflector<T>::template of_column<typename Threads::Warp>(
        v[k], [&](auto visit) { Threads::Warp::each(k + 1, n, [&](int i) { visit(v[i]); }); });
    Threads::sync();
    Threads::each(k + 1, n, [&](int i) { v[i] = reflector.entry(v[i]); });
    Threads::sync();

    // Multiplying a row from the right is reflecting it in the conjugate of v.
    const auto reflect_columns = [&](View<T> x, int begin, bool transposed) {
      const auto each_entry = [&](auto visit) {
        visit(k, T{1});
#pragma unroll 4
        for (int i = k + 1; i < n; ++i) visit(i, conjugate_if(transposed, v[i]));
      };
      Threads::each(begin, x.columns, [&](int j) {
        const View<T> column = x.from(0, j);
        reflect<1, T>(column, 0, each_entry,
                      [&] { return conjugate_if(!transposed, reflector.tau); });
      });
    };
    reflect_columns(a, k, false);
    Threads::sync();
    reflect_columns(a.transposed(), 0, true);
    reflect_columns(z.transposed(), 0, true);
    Threads::sync();
    Threads::each(k, n, [&](int i) { v[i] = i == k ? from_real<T>(reflector.beta) : T{}; });
  }
  Threads::sync();
}

}  // namespace xla_linalg::eig
