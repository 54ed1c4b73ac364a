// A sum of products, as accurate as in twice the precision. See Ogita, Rump and Oishi, Accurate sum
// and dot product (2005).
#pragma once

#include "arithmetic.hpp"

namespace xla_linalg {

template <class Real>
struct CompensatedSum {
  Real sum = 0, error = 0;

  INLINE void add(Real a, Real b) {
    const Real product = a * b, next = sum + product, added = next - sum;
    error += ((sum - (next - added)) + (product - added)) + fma(a, b, -product);
    sum = next;
  }

  INLINE Real total() const { return sum + error; }
};

template <class Real>
struct CompensatedSum<Complex<Real>> {
  CompensatedSum<Real> re, im;

  INLINE void add(Complex<Real> a, Complex<Real> b) {
    re.add(a.re, b.re), re.add(-a.im, b.im);
    im.add(a.re, b.im), im.add(a.im, b.re);
  }

  INLINE Complex<Real> total() const { return {re.total(), im.total()}; }
};

}  // namespace xla_linalg
