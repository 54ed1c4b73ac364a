// Row exchanges in LAPACK's form, and the failure code that a matrix's pivots earn it.
#pragma once

#include "scalar.hpp"

namespace xla_linalg {

// An integer that orders candidates for a pivot by their leading digits, and is 0 only for zero.
// The second term spreads out the subnormal numbers, whose high bits alone would tie.
template <class T>
INLINE int pivot_rank(T x) {
  const RealOf<T> size = taxicab_norm(x);
  return max(high_bits(size), high_bits(size * RealOf<T>(0x1p52)) >> 6) & 0x7fffffff;
}

// The row that ends at `position`, once row k has been swapped with row `exchange(k)` >= k for
// each k below `count`.
template <class Exchange>
INLINE int origin_of(int position, int count, Exchange exchange) {
  int row = position;
  for (int k = min(position, count - 1); k >= 0; --k) {
    const int other = exchange(k);
    row = row == k ? other : row == other ? k : row;
  }
  return row;
}

// Collects what one thread has seen. The greatest severity in a group gives the code of
// core/errors.py.
struct Verdict {
  int n, severity = 0;

  INLINE explicit Verdict(int columns) : n(columns) {}

  template <class T>
  INLINE void require_nonzero(T pivot, int k) {
    if (is_zero(pivot)) severity = max(severity, n - k);  // An earlier one is more severe.
  }

  INLINE void require_finite(bool finite) {
    if (!finite) severity = max(severity, n + 1);
  }

  // Takes entry k of LAPACK's 1-based pivots, and returns a 0-based row that is safe to use.
  INLINE int require_exchange(int pivot, int k) {
    if (pivot > k && pivot <= n) return pivot - 1;
    severity = n + 3;
    return k;
  }

  INLINE int code(int greatest) const {
    return greatest == 0 || greatest > n ? greatest : n + 1 - greatest;
  }
};

}  // namespace xla_linalg
