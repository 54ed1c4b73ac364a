// Row exchanges in LAPACK's form, and the failure code that a matrix's pivots earn it.
#pragma once

#include "scalar.hpp"

namespace xla_linalg {

// An integer that orders candidates for a pivot by their leading digits, and is 0 only for zero.
// The second term spreads out the subnormal numbers, whose high bits alone would tie.
template <class T>
INLINE IntOf<T> pivot_rank(T x) {
  const RealOf<T> size = taxicab_norm(x);
  return max(high_bits(size), high_bits(size * RealOf<T>(0x1p52)) >> 6) & 0x7fffffff;
}

// The row that ends at `position`, once row k has been swapped with row `exchange(k)` >= k for
// each k below `count`.
template <class Int = int, class Exchange>
INLINE Int origin_of(int position, int count, Exchange exchange) {
  Int row = position;
  for (int k = min(position, count - 1); k >= 0; --k) {
    const Int other = exchange(k);
    row = choose(row == k, other, choose(row == other, Int(k), row));
  }
  return row;
}

// Collects what one thread has seen. The greatest severity in a group gives the code of
// core/errors.py.
template <class Int = int>
struct Verdict {
  int n;
  Int severity = 0;

  INLINE explicit Verdict(int columns) : n(columns) {}

  template <class T>
  INLINE void require_nonzero(T pivot, int k) {
    // An earlier one is more severe.
    severity = max(severity, choose(is_zero(pivot), Int(n - k), Int(0)));
  }

  INLINE void require_finite(BoolOf<Int> finite) {
    severity = max(severity, choose(finite, Int(0), Int(n + 1)));
  }

  // Takes entry k of LAPACK's 1-based pivots, and returns a 0-based row that is safe to use.
  INLINE Int require_exchange(Int pivot, int k) {
    const BoolOf<Int> valid = pivot > k && pivot <= n;
    severity = choose(valid, severity, Int(n + 3));
    return choose(valid, pivot - 1, Int(k));
  }

  INLINE Int code(Int greatest) const {
    return choose(greatest == 0 || greatest > n, greatest, n + 1 - greatest);
  }
};

}  // namespace xla_linalg
