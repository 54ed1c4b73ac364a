// Division that is safe over the whole exponent range.
#pragma once

#include "scalar.hpp"

namespace xla_linalg {

// x = mantissa 2^exponent. The larger part of the mantissa is in [1, 4), or less if x is subnormal.
template <class T>
struct Split {
  T mantissa;
  int exponent;
  RealOf<T> factor;  // 2^-exponent

  INLINE explicit Split(T x) {
    constexpr int shift = sizeof(RealOf<T>) == 4 ? 23 : 20;
    constexpr int bias = sizeof(RealOf<T>) == 4 ? 127 : 1023;
    constexpr int field = (2 * bias + 1) << shift;
    int bits = high_bits(real_part(x)) & field;
    if constexpr (is_complex<T>) bits = max(bits, high_bits(x.im) & field);
    bits = min(bits, (2 * bias - 1) << shift);
    exponent = (bits >> shift) - bias;
    set_high_bits(factor, ((2 * bias) << shift) - bits);
    mantissa = scale(x, factor);
  }
};

// a / b, given 1 / b. The correction makes an exact quotient come out exact, so that equal rows
// cancel to a zero pivot. It would turn an infinite quotient into NaN.
template <class Real>
INLINE Real corrected_quotient(Real a, Real b, Real inverse) {
  const Real quotient = a * inverse;
  return fma(fma(-quotient, b, a), inverse, quotient);
}

// A number prepared for many divisions. Its plain reciprocal could overflow, as could |x|^2.
template <class T>
struct alignas(2 * sizeof(T) < 16 ? 2 * sizeof(T) : 16) Divisor {
  T inverse_mantissa;
  RealOf<T> factor;

  static INLINE Divisor of(T x) {
    const Split<T> split(x);
    if constexpr (is_complex<T>) {
      const T m = split.mantissa;
      return {scale(conjugate(m), reciprocal(squared_modulus(m))), split.factor};
    } else {
      return {reciprocal(split.mantissa), split.factor};
    }
  }

  INLINE T divide(T a) const { return multiply(scale(a, factor), inverse_mantissa); }

  // a / x, where x is the number that this divisor was made of and a is no larger.
  INLINE T multiplier(T a, T x) const {
    if constexpr (is_complex<T>) {
      return choose(a.re == x.re && a.im == x.im, T{1}, divide(a));
    } else {
      return corrected_quotient(a * factor, x * factor, inverse_mantissa);
    }
  }
};

}  // namespace xla_linalg
