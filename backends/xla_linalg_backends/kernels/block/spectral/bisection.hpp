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

// The leading digits of a positive number, from those of its exponent on.
template <class Real>
struct Digits {
  static constexpr int of_exponent = is_single<Real> ? 8 : 11, most = is_single<Real> ? 31 : 63;
  Real found = 0, step = 0;
  int count = 0;

  // The number whose next digit is one.
  INLINE Real trial() const {
    Real x = found + next_step();
    if (count < of_exponent) set_high_bits(x, high_bits(found) | 1 << (30 - count));
    return x;
  }

  INLINE void append(bool one) { *this = {one ? trial() : found, next_step(), count + 1}; }
  INLINE Real next_step() const { return Real(0.5) * (count == of_exponent ? found : step); }
};

// Finds the greatest number x for which `reaches(x)` holds, or zero.
template <class Real>
struct Bisection {
  template <class Reaches>
  INLINE Real operator()(Reaches reaches) const {
    Digits<Real> digits;
#pragma unroll 1
    while (digits.count < digits.most) digits.append(reaches(digits.trial()));
    return digits.found;
  }
};

// Collective, with the same result. Each run of lanes tries all that several steps could ask for.
template <class Real>
struct Multisection {
  int lanes;  // a power of two

  template <class Reaches>
  INLINE Real operator()(Reaches reaches) const {
    // The trials form a binary tree, in which node i has the children 2 i and 2 i + 1.
    const int own = max(1, warp::lane() & (lanes - 1)), first = warp::lane() & -lanes;
    Digits<Real> digits;
#pragma unroll 1
    while (digits.count < digits.most) {
      Digits<Real> supposed = digits;
#pragma unroll 1
      for (int bit = lanes / 4; bit > 0; bit /= 2) {
        if (own >= 2 * bit) supposed.append(own & bit);
      }
      const unsigned votes = warp::ballot(reaches(supposed.trial())) >> first << (lanes == 1);
#pragma unroll 1
      for (int node = 1; node < max(2, lanes) && digits.count < digits.most;) {
        digits.append(votes >> node & 1);
        node = 2 * node + (votes >> node & 1);
      }
    }
    return digits.found;
  }
};

// Counted from the least.
template <class Real, class Search = Bisection<Real>>
INLINE Real eigenvalue(const Row<Real>* rows, int n, int k, Search search = {}) {
  const auto count_below = [&](Real sign, Real x) {
    SturmCount<Real> count;
#pragma unroll 4
    for (int i = 0; i < n; ++i) count.next(fma(sign, rows[i].d, -x), rows[i].e);
    return count.negative;
  };
  const bool negative = count_below(1, 0) > k;
  const Real sign = negative ? -1 : 1;
  const int position = negative ? n - 1 - k : k;
  return sign * search([&](Real x) { return count_below(sign, x) <= position; }) + 0;
}

// Counted from the greatest. These and their negatives are the eigenvalues of the tridiagonal
// matrix that has d0, e0, d1 and so on beside a diagonal of zeros (Golub and Kahan).
template <class Real, class Search = Bisection<Real>>
INLINE Real singular_value(const Row<Real>* rows, int n, int k, Search search = {}) {
  return search([&](Real x) {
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
