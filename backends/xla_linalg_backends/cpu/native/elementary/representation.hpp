// The functions of packs that work on a number's sign, exponent and digits.
#pragma once

#include <limits>
#include <type_traits>

#include "../pack.hpp"
#include "kernels/scalar/division.hpp"

namespace xla_linalg {

template <class E>
using Limits = std::numeric_limits<E>;

template <class E>
constexpr E by_precision(double for_float, double for_double) {
  return E(is_single<E> ? for_float : for_double);
}

template <class E>
constexpr int fraction_bits = Limits<E>::digits - 1;

// From here to twice as much, the floating-point numbers are the integers. So a sum with it is
// rounded to an integer, which is then in its last bits.
template <class E>
constexpr E integer_spacing = 1 / Limits<E>::epsilon();

template <class E>
using Word = std::conditional_t<is_single<E>, unsigned, unsigned long long>;

template <class E>
INLINE Vector<Word<E>> words_of(Pack<E> x) {
  return Vector<Word<E>>(x.lanes);
}

template <class E>
INLINE Pack<E> from_words(Vector<Word<E>> words) {
  return Pack<E>(Vector<E>(words));
}

template <class E>
INLINE Pack<E> abs(Pack<E> x) {
  return fabs(x);
}
template <class E>
INLINE Mask isnan(Pack<E> x) {
  return x != x;
}
template <class E>
INLINE Mask isinf(Pack<E> x) {
  return abs(x) == Limits<E>::infinity();
}
template <class E>
INLINE Mask isfinite(Pack<E> x) {
  return abs(x) < Limits<E>::infinity();
}
template <class E>
INLINE Mask signbit(Pack<E> x) {
  return high_bits(x) < 0;
}

// -x where `sign` has its sign bit set, and otherwise x.
template <class E>
INLINE Pack<E> times_sign(Pack<E> x, Pack<E> sign) {
  return from_words<E>(words_of(x) ^ (words_of(sign) & words_of(Pack<E>(-0.0))));
}

template <class E>
INLINE Pack<E> copysign(Pack<E> x, Pack<E> sign) {
  return times_sign(abs(x), sign);
}

template <class E>
INLINE Pack<E> sign(Pack<E> x) {
  return blend(isnan(x), x, blend(x == 0, Pack<E>(0), times_sign(Pack<E>(1), x)));
}

// `min` and `max` give their second argument if either is NaN.
template <class E>
INLINE Pack<E> maximum(Pack<E> x, Pack<E> y) {
  return blend(isnan(x), x, max(x, y));
}
template <class E>
INLINE Pack<E> minimum(Pack<E> x, Pack<E> y) {
  return blend(isnan(x), x, min(x, y));
}
template <class E>
INLINE Pack<E> clamped(Pack<E> x, E limit) {
  return min(Pack<E>(limit), max(Pack<E>(-limit), x));
}

template <class E>
INLINE Pack<E> nextafter(Pack<E> x, Pack<E> toward) {
  const Mask outward = (x < toward && x > 0) || (x > toward && x < 0);
  const Pack<E> next =
      blend(outward, from_words<E>(words_of(x) + 1), from_words<E>(words_of(x) - 1));
  const Pack<E> least = times_sign(Pack<E>(Limits<E>::denorm_min()), toward);
  return blend(x < toward || x > toward, blend(x == 0, least, next), blend(isnan(x), x, toward));
}

// Three normal powers of two take any finite number out of range.
template <class E>
INLINE Pack<E> ldexp(Pack<E> x, Ints exponent) {
  using F = Format<E>;
  for (int round = 0; round < 3; ++round) {
    const Ints step = max(1 - F::bias, min(exponent, F::bias));
    x = x * power_of_two<Pack<E>>(step);
    exponent += -step;
    if (!any(exponent != 0)) break;
  }
  return x;
}

// x rounded to so many bits. Products of short numbers are exact, with or without a fused
// multiply-add, so all instruction sets can carry extra precision in the same way.
template <int Bits, class E>
INLINE Pack<E> shortened(Pack<E> x) {
  constexpr Word<E> unit = Word<E>(1) << (Limits<E>::digits - Bits);
  return from_words<E>((words_of(x) + unit / 2) & -unit);
}

template <class E>
INLINE Pack<E> leading_half(Pack<E> x) {
  return shortened<Limits<E>::digits / 2>(x);
}

}  // namespace xla_linalg
