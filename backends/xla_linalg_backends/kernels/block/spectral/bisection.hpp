// The values of a band matrix without its vectors. A thread finds one, a bit at a time.
//
// The count of eigenvalues below x is that of the negative pivots of A - x I (Sturm). Setting bits
// from the highest down gives a small value as many digits as a large one, at a fixed cost.
#pragma once

#include "workspace.hpp"

namespace xla_linalg::block {

template <class Real>
struct SturmCount {
  int negative = 0;
  Real above = 0, multiplier = 0;  // The next pivot is its diagonal entry less their product.

  INLINE void next(Real diagonal, Real coupling) {
    const Real pivot = fma(-above, multiplier, diagonal);
    negative += unsigned(high_bits(pivot)) >> 31;
    const Real safe =
        copysign(max(fabs(pivot), Real(is_single<Real> ? 0x1p-126 : 0x1p-990)), pivot);
    above = coupling, multiplier = coupling * rough_reciprocal(safe);
  }
};

// The greatest number x for which `reaches(x)` holds, or zero.
template <class Real, class Reaches>
INLINE Real greatest_reached(Reaches reaches) {
  constexpr int exponent_digits = is_single<Real> ? 8 : 11, digits = is_single<Real> ? 31 : 63;
  Real found = 0, step = 0;
#pragma unroll 1
  for (int digit = 0; digit < digits; ++digit) {
    step = Real(0.5) * (digit == exponent_digits ? found : step);
    Real trial = found + step;
    if (digit < exponent_digits) set_high_bits(trial, high_bits(found) | 1 << (30 - digit));
    if (reaches(trial)) found = trial;
  }
  return found;
}

// Counted from the least.
template <class Real>
INLINE Real eigenvalue(const Row<Real>* rows, int n, int k) {
  const auto count_below = [&](Real sign, Real x) {
    SturmCount<Real> count;
#pragma unroll 4
    for (int i = 0; i < n; ++i) count.next(fma(sign, rows[i].d, -x), rows[i].e);
    return count.negative;
  };
  const bool negative = count_below(1, 0) > k;
  const Real sign = negative ? -1 : 1;
  const int position = negative ? n - 1 - k : k;
  return sign * greatest_reached<Real>([&](Real x) { return count_below(sign, x) <= position; }) +
         0;
}

// Counted from the greatest. These and their negatives are the eigenvalues of the tridiagonal
// matrix that has d0, e0, d1 and so on beside a diagonal of zeros (Golub and Kahan).
template <class Real>
INLINE Real singular_value(const Row<Real>* rows, int n, int k) {
  return greatest_reached<Real>([&](Real x) {
    SturmCount<Real> count;
#pragma unroll 2
    for (int i = 0; i < n; ++i) {
      count.next(-x, rows[i].d);
      count.next(-x, rows[i].e);
    }
    return count.negative < 2 * n - k;
  });
}

}  // namespace xla_linalg::block
