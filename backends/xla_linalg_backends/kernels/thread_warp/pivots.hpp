// Row exchanges in LAPACK's form, and the failure code that a matrix's pivots earn it.
#pragma once

#include "../scalar/arithmetic.hpp"

namespace xla_linalg {

// An integer that orders candidates for a pivot by their leading digits, and is 0 only for zero.
// The second term spreads out the subnormal numbers, whose high bits alone would tie.
template <class T>
INLINE IntOf<T> pivot_rank(T x) {
  const RealOf<T> size = taxicab_norm(x);
  return max(high_bits(size), high_bits(size * RealOf<T>(0x1p52)) >> 6) & 0x7fffffff;
}

// sum - a b, with the product rounded first, as LAPACK's is. Where a matrix is singular, that often
// cancels exactly, and a fused multiply-add leaves a residue that would pass for a pivot.
template <class T>
INLINE T subtract_rounded_product(T sum, T a, T b) {
  // The zero keeps a compiler from fusing the two steps.
  return add(sum, negate(add_product(T{}, a, b)));
}

// Whether each part of a pivot is under half an ulp of that part of its entry of A. A LAPACK that
// subtracts all of an entry's products at once has zero there.
template <class T>
INLINE BoolOf<T> is_residue(T pivot, T entry) {
  if constexpr (is_complex<T>) {
    return is_residue(pivot.re, entry.re) && is_residue(pivot.im, entry.im);
  } else {
    // Exactly half an ulp of a power of two can be a true difference, so a tie must not count.
    return fma(fabs(pivot), T(1 + 0x1p-10), fabs(entry)) == fabs(entry);
  }
}

// Whether pivot k is so small, beside its entry of A, that it may be only a residue. `row(j)` reads
// its row of A. The scales of the rows and columns play no part, unless that entry is zero.
template <class T, class Row>
INLINE bool is_doubtful(T pivot, int k, Row row) {
  constexpr int roundings = 64;
  const RealOf<T> own = taxicab_norm(row(k)), beside = taxicab_norm(row(max(k - 1, 0)));
  const RealOf<T> size = own != 0 ? own : beside;
  const bool small = fma(taxicab_norm(pivot), RealOf<T>(1.0 / roundings), size) == size;
  return small & !is_zero(pivot);  // With no branch, the loads need not wait for each other.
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
struct FailureCheck {
  int n;
  Int severity = 0;

  INLINE explicit FailureCheck(int columns) : n(columns) {}

  // Takes a condition on pivot k. An earlier one is more severe.
  INLINE void require(BoolOf<Int> condition, int k) {
    severity = max(severity, choose(condition, Int(0), Int(n - k)));
  }

  template <class T>
  INLINE void require_nonzero(T pivot, int k) {
    require(!is_zero(pivot), k);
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
