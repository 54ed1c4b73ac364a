// The logarithm of packs, and the functions that are made of it.
#pragma once

#include "exponential.hpp"

namespace xla_linalg {

// A positive finite number as 2^exponent (1 + fraction), the second factor within sqrt 2 of 1.
template <class E>
struct Logarithm {
  Pack<E> exponent, fraction;

  INLINE explicit Logarithm(Pack<E> x) {
    using Real = Pack<E>;
    const Mask is_subnormal = x < Limits<E>::min();
    const auto least = words_of(Real(0.7071067811865475244));
    const auto words = words_of(blend(is_subnormal, x * 0x1p60, x)) + (words_of(Real(1)) - least);
    constexpr E offset = integer_spacing<E> + Format<E>::bias;
    exponent = from_words<E>(words >> fraction_bits<E> | words_of(Real(integer_spacing<E>))) -
               blend(is_subnormal, Real(offset + 60), Real(offset));
    fraction = from_words<E>((words & ((Word<E>(1) << fraction_bits<E>)-1)) + least) - 1;
  }

  // log(1 + f) = 2 atanh s for s = f / (2 + f). Since 2 s = f - s f, the largest term is exact.
  INLINE Pack<E> of_mantissa() const {
    const Pack<E> s = fraction / (2 + fraction), square = s * s;
    return fraction - s * (fraction - 2 * square * polynomial(square, Polynomials<E>::atanh));
  }

  INLINE Pack<E> natural(Pack<E> correction) const {
    return fma(exponent, Ln2<E>::high, of_mantissa() + fma(exponent, Ln2<E>::low, correction));
  }
};

template <class E>
INLINE Mask is_positive_finite(Pack<E> x) {
  return x > 0 && x < Limits<E>::infinity();
}

// `ordinary`, or else the logarithm of an x that is not positive and finite.
template <class E>
INLINE Pack<E> with_special_logarithms(Pack<E> x, Pack<E> ordinary) {
  if (!any(!is_positive_finite(x))) return ordinary;
  const Pack<E> special = blend(x == 0, Pack<E>(-Limits<E>::infinity()), sqrt(x));
  return blend(is_positive_finite(x), ordinary, special);
}

template <class E>
INLINE Pack<E> log(Pack<E> x) {
  return with_special_logarithms(x, Logarithm<E>(x).natural(-0.0));
}

template <class E>
ROUTINE Pack<E> log2(Pack<E> x) {
  const Logarithm<E> parts(x);
  return with_special_logarithms(x, fma(parts.of_mantissa(), Ln2<E>::inverse, parts.exponent));
}

template <class E>
ROUTINE Pack<E> log10(Pack<E> x) {
  constexpr E high = by_precision<E>(0x1.344p-2, 0x1.34413509f8p-2);  // of log10(2)
  constexpr E low = by_precision<E>(0x1.3509f79fef312p-18, -0x1.80433b83b532ap-44);
  const Logarithm<E> parts(x);
  const Pack<E> rest = fma(parts.of_mantissa(), 0.4342944819032518277, parts.exponent * low);
  return with_special_logarithms(x, fma(parts.exponent, high, rest));
}

// The rounding error of 1 + x enters through the derivative.
template <class E>
ROUTINE Pack<E> log1p(Pack<E> x) {
  const Pack<E> sum = 1 + x;
  return with_special_logarithms(sum,
                                 copysign(Logarithm<E>(sum).natural((x - (sum - 1)) / sum), x));
}

template <class E>
INLINE Pack<E> logaddexp(Pack<E> x, Pack<E> y) {
  return max(x, y) + log1p(exp(blend(x == y, Pack<E>(0), -abs(x - y))));
}

// log(x + root), given x + root - 1 for an x that is not huge. For the others, root = x.
template <class E>
INLINE Pack<E> inverse_hyperbolic(Pack<E> x, Pack<E> less_one) {
  const Mask is_huge = x > 0x1p30;
  return log1p(blend(is_huge, x - 1, less_one)) +
         blend(is_huge, Pack<E>(Ln2<E>::whole), Pack<E>(0));
}

template <class E>
INLINE Pack<E> asinh(Pack<E> x) {
  return times_sign(inverse_hyperbolic(abs(x), abs(x) + x * x / (1 + sqrt(fma(x, x, 1)))), x);
}

template <class E>
INLINE Pack<E> acosh(Pack<E> x) {
  const Pack<E> t = blend(x < 1, Pack<E>(Limits<E>::quiet_NaN()), x - 1);
  return inverse_hyperbolic(x, t + sqrt(fma(t, t, 2 * t)));
}

template <class E>
INLINE Pack<E> atanh(Pack<E> x) {
  return times_sign(0.5 * log1p(2 * (abs(x) / (1 - abs(x)))), x);
}

}  // namespace xla_linalg
