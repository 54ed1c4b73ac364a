// Arithmetic for a matrix whose largest entry is near 1.
#pragma once

#include "../scalar/division.hpp"

namespace xla_linalg::eig {

template <class T>
using ComplexOf = Complex<RealOf<T>>;

template <class Real>
INLINE Real epsilon() {
  return Real(is_single<Real> ? 0x1p-23 : 0x1p-52);
}

// Far below rounding, and yet far enough from underflow to divide by.
template <class Real>
INLINE Real tiny() {
  return Real(is_single<Real> ? 0x1p-100 : 0x1p-960);
}

template <class T>
INLINE T subtract(T a, T b) {
  return add(a, negate(b));
}

template <class T>
INLINE ComplexOf<T> as_complex(T x) {
  if constexpr (is_complex<T>) {
    return x;
  } else {
    return {x, T(0)};
  }
}

// sum + a z, for a real or complex a.
template <class T>
INLINE ComplexOf<T> add_multiple(ComplexOf<T> sum, T a, ComplexOf<T> z) {
  if constexpr (is_complex<T>) {
    return add_product(sum, a, z);
  } else {
    return {fma(a, z.re, sum.re), fma(a, z.im, sum.im)};
  }
}

// a / b, or 0 if b is.
template <class T>
INLINE T quotient_or_zero(T a, T b) {
  return choose(is_zero(b), T{}, Divisor<T>::of(b).divide(a));
}

// Returns either of the two roots, and not always the principal one.
template <class Real>
INLINE Complex<Real> square_root(Complex<Real> z) {
  const Split<Complex<Real>> split(z);
  const Real modulus = sqrt(squared_modulus(split.mantissa)) / split.factor;
  const Real major = sqrt((modulus + fabs(z.re)) * Real(0.5));
  const Real minor = quotient_or_zero(z.im, major + major);
  return {choose(z.re < 0, minor, major), choose(z.re < 0, major, minor)};
}

}  // namespace xla_linalg::eig
