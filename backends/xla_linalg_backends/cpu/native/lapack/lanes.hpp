// The vectors of the few loops that beat a LAPACK's own. On x86-64 they need AVX2.
#pragma once

#include "../processor.hpp"
#include "operands.hpp"

#ifdef __x86_64__
#define WITH_LANES __attribute__((target("avx2,fma")))
#else
#define WITH_LANES
#endif

namespace xla_linalg::lapack {

#ifdef __x86_64__
constexpr int lane_bytes = 32;
inline const bool has_lanes = has_avx2();
#else
constexpr int lane_bytes = 16;
constexpr bool has_lanes = true;
#endif

template <class Element>
struct LanesOf {
  typedef Element Type __attribute__((vector_size(lane_bytes), may_alias));
};

template <class T>
constexpr Index entries_of_lanes = lane_bytes / sizeof(T);

template <class T>
constexpr Index in_whole_lanes(Index entries) {
  return (entries + entries_of_lanes<T> - 1) / entries_of_lanes<T> * entries_of_lanes<T>;
}

template <class Real>
WITH_LANES INLINE Real total(const typename LanesOf<Real>::Type& x) {
  typedef Real Half __attribute__((vector_size(lane_bytes / 2)));
  Half halves[2];
  std::memcpy(halves, &x, lane_bytes);
  const Half y = halves[0] + halves[1];
  if constexpr (sizeof y == 4 * sizeof(Real)) return (y[0] + y[2]) + (y[1] + y[3]);
  if constexpr (sizeof y == 2 * sizeof(Real)) return y[0] + y[1];
  return y[0];
}

// Not every BLAS has a quick product of one row and one column.
template <class Real>
WITH_LANES Real dot(const Real* x, const Real* y, Index count) {
  using Lanes = typename LanesOf<Real>::Type;
  constexpr Index lanes = entries_of_lanes<Real>;
  Lanes sums[4] = {};
  Index k = 0;
  for (; count - k >= 4 * lanes; k += 4 * lanes) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      Lanes left, right;
      std::memcpy(&left, x + k + i * lanes, lane_bytes);
      std::memcpy(&right, y + k + i * lanes, lane_bytes);
      sums[i] += left * right;
    }
  }
  Real rest = 0;
  for (; k < count; ++k) rest += x[k] * y[k];
  return total<Real>((sums[0] + sums[1]) + (sums[2] + sums[3])) + rest;
}

// Copies a matrix, and fills up the last vector of each column with zeros.
template <class T>
__attribute__((noinline)) Matrix<T> padded(Operands& on, Matrix<T> a) {
  const Matrix<T> to = on.scratch<T>(in_whole_lanes<T>(a.rows), a.columns);
  for (Index j = 0; j < a.columns; ++j) {
    std::fill_n(&to(to.rows - entries_of_lanes<T>, j), entries_of_lanes<T>, T(0));
  }
  copy(a, to.corner(a.rows, a.columns));
  return to;
}

}  // namespace xla_linalg::lapack
