// Finds the matrices that are so close to singular that LAPACK might not agree on whether they are.
// A `strict` job gives them a code, but the same results. NaN and overflow pass no test here.
#pragma once

#include <limits>

#include "kernels/fragment.hpp"
#include "pack.hpp"

namespace xla_linalg {

// The least size of a pivot, relative to its matrix.
template <class T>
constexpr ElementOf<T> pivot_margin = 10 * std::numeric_limits<ElementOf<T>>::epsilon();

template <class T>
constexpr ElementOf<T> most_squared_condition = 1 / (pivot_margin<T> * pivot_margin<T>);

template <class T, int N, Layout Kind>
INLINE RealOf<T> squared_norm(const Fragment<T, N, N, Thread, Kind>& x) {
  RealOf<T> total = 0;
  x.rows.each_from(0, [&](int i) {
    RealOf<T> line = 0;
    x.rows.each_from(0, [&](int j) { line += squared_modulus(x.at[i][j]); });
    total += line;
  });
  return total;
}

INLINE Ints flagged_unless(Mask passed, Ints codes, int n) {
  return choose(codes == 0 && !passed, Ints(n + 7), codes);
}

}  // namespace xla_linalg
