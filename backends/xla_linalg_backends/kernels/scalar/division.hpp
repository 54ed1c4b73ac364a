// Division that is safe over the whole exponent range.
#pragma once

#include "arithmetic.hpp"

namespace xla_linalg {

template <class Real>
struct Format {
  static constexpr int shift = is_single<Real> ? 23 : 20;  // of the exponent, in the high bits
  static constexpr int bias = is_single<Real> ? 127 : 1023;
};

// The exponent field of the larger part, in place. It orders numbers to within a factor of two.
template <class T>
INLINE IntOf<T> exponent_bits(T x) {
  using F = Format<RealOf<T>>;
  constexpr int field = (2 * F::bias + 1) << F::shift;
  IntOf<T> bits = high_bits(real_part(x)) & field;
  if constexpr (is_complex<T>) bits = max(bits, high_bits(x.im) & field);
  return bits;
}

// For an exponent in the normal range.
template <class Real>
INLINE Real power_of_two(IntOf<Real> exponent) {
  Real power;
  set_high_bits(power, (exponent + Format<Real>::bias) << Format<Real>::shift);
  return power;
}

// The normal power of two that takes a number with these exponent bits into [1, 4), or below that
// if it is subnormal.
template <class Real>
struct Scaling {
  IntOf<Real> exponent;
  Real factor;  // 2^-exponent

  INLINE explicit Scaling(IntOf<Real> bits) {
    using F = Format<Real>;
    bits = min(bits, (2 * F::bias - 1) << F::shift);
    exponent = (bits >> F::shift) - F::bias;
    set_high_bits(factor, ((2 * F::bias) << F::shift) - bits);
  }
};

// x / factor for a normal power of two, without a division. x / 2 must be exact.
template <class Real>
INLINE Real unscaled(Real x, Real factor) {
  using F = Format<Real>;
  Real twice_inverse;  // Unlike the inverse, it is always normal.
  set_high_bits(twice_inverse, ((2 * F::bias + 1) << F::shift) - high_bits(factor));
  return x * Real(0.5) * twice_inverse;
}

// x = mantissa 2^exponent
template <class T>
struct Split : Scaling<RealOf<T>> {
  T mantissa;

  INLINE explicit Split(T x)
      : Scaling<RealOf<T>>(exponent_bits(x)), mantissa(scale(x, this->factor)) {}
};

// a / b, given 1 / b. The correction makes an exact quotient come out exact. It would turn an
// infinite quotient into NaN.
template <class Real>
INLINE Real corrected_quotient(Real a, Real b, Real inverse) {
  const Real quotient = a * inverse;
  return fma(fma(-quotient, b, a), inverse, quotient);
}

// A number prepared for many divisions. Its plain reciprocal could overflow, as could |x|^2.
template <class T>
struct alignas(sizeof(T) < 16 ? 2 * sizeof(T) : sizeof(T)) Divisor {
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

  INLINE Divisor conjugated_if(bool condition) const {
    return {conjugate_if(condition, inverse_mantissa), factor};
  }

  // a / x, where x is the number that this divisor was made of and a is no larger. It is exact if
  // that is plus or minus a power of two, so that proportional rows cancel to a zero pivot.
  INLINE T multiplier(T a, T x) const {
    if constexpr (is_complex<T>) {
      using Real = RealOf<T>;
      const T top = scale(a, factor), bottom = scale(x, factor);
      const Real square = squared_modulus(bottom), inverse = reciprocal(square);
      const Real along = fma(top.re, bottom.re, top.im * bottom.im);
      // A CPU's compiler may fuse their difference, which would then be a rounding error.
      const Real ahead = top.im * bottom.re, behind = top.re * bottom.im;
      return {
          corrected_quotient(along, square, inverse),
          (ahead - behind) * (is_pack<T> ? choose(ahead == behind, Real(0), inverse) : inverse)};
    } else {
      return corrected_quotient(a * factor, x * factor, inverse_mantissa);
    }
  }
};

}  // namespace xla_linalg
