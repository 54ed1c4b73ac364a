// The exponential of packs, and the functions that are made of it.
#pragma once

#include "polynomials.hpp"

namespace xla_linalg {

// The high part is so short that its product with any exponent is exact.
template <class E>
struct Ln2 {
  static constexpr E high = by_precision<E>(0x1.62e4p-1, 0x1.62e42fefa4p-1);
  static constexpr E low = by_precision<E>(0x1.7f7d1cf79abcap-20, -0x1.8432a1b0e2634p-43);
  static constexpr E whole = 0.6931471805599453094, inverse = 1.4426950408889634074;
};

// e^x has overflowed at this, and is zero at its negative.
template <class E>
constexpr E exp_limit = by_precision<E>(110, 760);

// For |x| below a quarter of 1 / epsilon.
template <class E>
INLINE Pack<E> nearest_integer(Pack<E> x) {
  constexpr E shift = 1.5 * integer_spacing<E>;
  return (x + shift) - shift;
}

// For an integer n in the normal range.
template <class E>
INLINE Pack<E> two_to_the(Pack<E> n) {
  return from_words<E>(words_of(n + (integer_spacing<E> + Format<E>::bias)) << fraction_bits<E>);
}

// The number 2^exponent (1 + fraction).
template <class E>
struct Exponential {
  Pack<E> exponent, fraction;

  // 2^n e^r, for |r| up to log(2) / 2.
  INLINE Exponential(Pack<E> n, Pack<E> r)
      : exponent(n), fraction(fma(r * r, polynomial(r, Polynomials<E>::exp), r)) {}

  // e^x, for |x| up to `exp_limit`.
  static INLINE Exponential of(Pack<E> x) {
    const Pack<E> n = nearest_integer(x * Ln2<E>::inverse);
    return {n, (x - n * Ln2<E>::high) - n * Ln2<E>::low};
  }

  // The same for a sum that has more digits than one number holds.
  static INLINE Exponential of(Pack<E> high, Pack<E> low) {
    const Pack<E> n = nearest_integer((high + low) * Ln2<E>::inverse);
    return {n, (high - n * Ln2<E>::high) + (low - n * Ln2<E>::low)};
  }

  // Times 2^shift. Two normal factors reach the subnormal numbers and infinity.
  INLINE Pack<E> value(E shift = 0) const {
    const Pack<E> half = nearest_integer(exponent * 0.5), first = two_to_the(half);
    return fma(fraction, first, first) * two_to_the(exponent + shift - half);
  }
};

template <class E>
ROUTINE Pack<E> exp_of_any(Pack<E> x) {
  return Exponential<E>::of(clamped(x, exp_limit<E>)).value();
}

// Whether e^x may be subnormal or infinite.
template <class E>
INLINE Mask has_extreme_exp(Pack<E> x) {
  return abs(x) > by_precision<E>(87, 708);
}

// Otherwise one power of two gives the same bits.
template <class E>
INLINE Pack<E> normal_exp(Pack<E> x) {
  const auto e = Exponential<E>::of(x);
  return (1 + e.fraction) * two_to_the(e.exponent);
}

template <class E>
INLINE Pack<E> exp(Pack<E> x) {
  return any(has_extreme_exp(x)) ? exp_of_any(x) : normal_exp(x);
}

template <class E>
ROUTINE Pack<E> exp2(Pack<E> x) {
  x = clamped(x, exp_limit<E> * Ln2<E>::inverse);
  const Pack<E> n = nearest_integer(x);
  return Exponential<E>(n, (x - n) * Ln2<E>::whole).value();
}

template <class E>
ROUTINE Pack<E> expm1(Pack<E> x) {
  const auto e = Exponential<E>::of(min(by_precision<E>(89, 710), max(-45, x)));
  const Pack<E> half = two_to_the(e.exponent - 1);  // 2^exponent itself may overflow.
  return copysign(blend(e.exponent == 0, e.fraction, 2 * fma(half, e.fraction, half - 0.5)), x);
}

template <class E>
struct Hyperbolic {
  Pack<E> sinh, cosh;

  INLINE explicit Hyperbolic(Pack<E> x) {
    const Pack<E> size = min(exp_limit<E>, abs(x)), square = size * size;
    const Pack<E> growing = Exponential<E>::of(size).value(-1), decaying = 0.25 / growing;
    const Pack<E> series = fma(size * square, polynomial(square, Polynomials<E>::sinh), size);
    sinh = times_sign(blend(size < 1, series, growing - decaying), x);
    cosh = growing + decaying;
  }
};

template <class E>
ROUTINE Pack<E> sinh(Pack<E> x) {
  return Hyperbolic<E>(x).sinh;
}
template <class E>
ROUTINE Pack<E> cosh(Pack<E> x) {
  return Hyperbolic<E>(x).cosh;
}

template <class E>
ROUTINE Pack<E> tanh(Pack<E> x) {
  const auto e = Exponential<E>::of(2 * min(20, abs(x)));
  const Pack<E> power = two_to_the(e.exponent), less_one = fma(power, e.fraction, power - 1);
  return times_sign(less_one / (less_one + 2), x);
}

}  // namespace xla_linalg
