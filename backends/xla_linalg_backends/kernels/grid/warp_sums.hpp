// Several sums at once, over the lanes of a warp and then over the warps.
#pragma once

#include "../group.hpp"

namespace xla_linalg::grid {

// Collective. The lanes form `Count` runs, and run d gets the warp's sum of x[d]. Each exchange
// halves what a lane has left.
template <class T, int Count>
INLINE T sum_each(T (&x)[Count]) {
  constexpr int lanes = 32 / Count;
#pragma unroll
  for (int half = Count / 2; half > 0; half /= 2) {
#pragma unroll
    for (int d = 0; d < Count / 2; ++d) {
      if (d >= half) continue;
      swap_if((warp::lane() & lanes * half) != 0, x[d], x[d + half]);
      x[d] = add(x[d], Group<32>::broadcast(x[d + half], warp::lane() ^ lanes * half));
    }
  }
  return Group<lanes>::sum(x[0]);
}

template <class T>
INLINE T sum_of(const T* terms, int count, int stride) {
  T sum{};
  each_along(count, [&](int l) { sum = add(sum, terms[l * stride]); });
  return sum;
}

}  // namespace xla_linalg::grid
