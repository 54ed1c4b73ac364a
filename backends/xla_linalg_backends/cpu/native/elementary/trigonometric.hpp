// The circular functions of packs, and their inverses.
#pragma once

#include "exponential.hpp"
#include "rounding.hpp"

namespace xla_linalg {

template <class E>
struct Circular {
  Pack<E> sin, cos;

  // x = n pi/2 + r. The parts of pi/2 but the last are so short that their products are exact.
  INLINE explicit Circular(Pack<E> x) {
    using Real = Pack<E>;
    constexpr E shift = integer_spacing<E>;
    const Real shifted = fma(abs(x), 0.6366197723675813431, shift), n = shifted - shift;
    Real r = abs(x) - n * by_precision<E>(0x1.922p0, 0x1.921fb54p0);
    r = r - n * by_precision<E>(-0x1.2aep-18, 0x1.10b4612p-30);
    r = r - n * by_precision<E>(-0x1.deap-31, -0x1.676733bp-60);
    r = r - n * by_precision<E>(0x1.184698p-44, 0x1.701b839a25205p-92);
    const Real square = r * r;
    const Real sine = fma(r * square, polynomial(square, Polynomials<E>::sin), r);
    const Real cosine = fma(square, fma(square, polynomial(square, Polynomials<E>::cos), -0.5), 1);

    // The last two bits of n, each as a sign.
    constexpr int width = 8 * sizeof(E);
    const Mask is_odd = signbit(from_words<E>(words_of(shifted) << (width - 1)));
    const Real half_turn = from_words<E>(words_of(shifted) << (width - 2));
    sin = times_sign(times_sign(blend(is_odd, cosine, sine), half_turn), x);
    cos = times_sign(blend(is_odd, -sine, cosine), half_turn);
  }

  static INLINE Mask covers(Pack<E> x) { return !(abs(x) > by_precision<E>(6400, 0x1p24)); }
};

template <class E>
ROUTINE Pack<E> sin(Pack<E> x) {
  return or_else(Circular<E>::covers(x), Circular<E>(x).sin, SCALAR(sin), x);
}

template <class E>
ROUTINE Pack<E> cos(Pack<E> x) {
  return or_else(Circular<E>::covers(x), Circular<E>(x).cos, SCALAR(cos), x);
}

template <class E>
ROUTINE Pack<E> tan(Pack<E> x) {
  const Circular<E> circular(x);
  return or_else(Circular<E>::covers(x), circular.sin / circular.cos, SCALAR(tan), x);
}

// e^(i x)
template <class E>
ROUTINE Complex<Pack<E>> phasor(Pack<E> x) {
  const Circular<E> circular(x);
  const auto scalar = [](E angle) { return Complex<E>{xp::cos(angle), xp::sin(angle)}; };
  return or_else(Circular<E>::covers(x), Complex<Pack<E>>{circular.cos, circular.sin}, scalar, x);
}

// The angle is a multiple of pi/2, plus or minus one in the first octant.
template <class E>
ROUTINE Pack<E> atan2(Pack<E> y, Pack<E> x) {
  using Real = Pack<E>;
  constexpr E high = 1.5707963267948966192;  // of pi/2
  constexpr E low = by_precision<E>(-0x1.777a5cf72cecep-25, 0x1.1a62633145c07p-54);
  const Mask is_steep = abs(y) > abs(x);
  const Real small = min(abs(x), abs(y)), large = max(abs(y), abs(x));  // Either NaN gets through.
  const Real tangent = blend(small == large, sign(small), small / large);
  const Real square = tangent * tangent;
  const Real angle = fma(tangent * square, polynomial(square, Polynomials<E>::atan), tangent);
  const Real quarters = blend(is_steep, Real(1), 1 - times_sign(Real(1), x));
  const Real rest = fma(quarters, low, times_sign(blend(is_steep, -angle, angle), x));
  return times_sign(fma(quarters, high, rest), y);
}

template <class E>
INLINE Pack<E> atan(Pack<E> x) {
  return atan2(x, Pack<E>(1));
}
template <class E>
INLINE Pack<E> asin(Pack<E> x) {
  return atan2(x, sqrt((1 - x) * (1 + x)));
}
template <class E>
INLINE Pack<E> acos(Pack<E> x) {
  return atan2(sqrt((1 - x) * (1 + x)), x);
}

}  // namespace xla_linalg
