// The Array API's elementwise functions of complex packs.
//
// Those of complex_functions.hpp that have no branch serve packs as they are. For the others, here
// is the formula for ordinary arguments. Zeros, inf, NaN and extremes go to the scalar function.
#pragma once

#include "kernels/fused/complex_functions.hpp"
#include "real.hpp"

namespace xla_linalg {

template <class E>
using ComplexPack = Complex<Pack<E>>;

// Whether the squared modulus is far from both ends of the range.
template <class E>
INLINE Mask is_moderate(ComplexPack<E> z) {
  constexpr E limit = by_precision<E>(0x1p50, 0x1p480);
  return taxicab_norm(z) < limit && taxicab_norm(z) > 1 / limit;
}

// Whether the same holds for e^z, and its phase is defined.
template <class E>
INLINE Mask has_moderate_exponential(ComplexPack<E> z) {
  return abs(z.re) < by_precision<E>(40, 350) && isfinite(z.im);
}

// Smith's method.
template <class E>
INLINE ComplexPack<E> divide(ComplexPack<E> z, ComplexPack<E> w) {
  using Real = Pack<E>;
  const Mask flat = abs(w.re) >= abs(w.im), by_zero = is_zero(w);
  const Real large = blend(flat, w.re, w.im), small = blend(flat, w.im, w.re);
  const Real ratio = small / large, factor = 1 / blend(by_zero, Real(0), large + small * ratio);
  const Real along = blend(flat, Real(1), ratio), across = blend(flat, ratio, Real(1));
  const Complex<Real> turned{z.re * along + z.im * across, z.im * along - z.re * across};
  return scale(choose(by_zero, z, turned), factor);
}

template <class E>
INLINE ComplexPack<E> reciprocal(ComplexPack<E> z) {
  const ComplexPack<E> inverse = scale(conjugate(z), 1 / squared_modulus(z));
  return or_else(is_moderate(z), inverse, SCALAR(reciprocal), z);
}

template <class E>
INLINE ComplexPack<E> sign(ComplexPack<E> z) {
  const Pack<E> length = sqrt(squared_modulus(z));
  return or_else(is_moderate(z), ComplexPack<E>{z.re / length, z.im / length}, SCALAR(sign), z);
}

template <class E>
ROUTINE ComplexPack<E> sqrt(ComplexPack<E> z) {
  const Pack<E> large = sqrt(0.5 * (abs(z.re) + sqrt(squared_modulus(z))));
  const Pack<E> small = abs(z.im) / (2 * large);
  const ComplexPack<E> root{blend(z.re >= 0, large, small),
                            times_sign(blend(z.re >= 0, small, large), z.im)};
  return or_else(is_moderate(z), root, SCALAR(sqrt), z);
}

template <class E>
ROUTINE ComplexPack<E> exp(ComplexPack<E> z) {
  return or_else(z.re < 80 && xp::isfinite(z), scale(phasor(z.im), exp(z.re)), SCALAR(exp), z);
}

// x^2 - 1 for x near 1, as exact as a fused multiply-add makes it.
template <class E>
INLINE Pack<E> square_less_one(Pack<E> x) {
  const Pack<E> head = leading_half(x), tail = x - head;
  return ((head * head - 1) + 2 * head * tail) + tail * tail;
}

template <class E>
ROUTINE Pack<E> log_modulus(ComplexPack<E> z) {
  const Pack<E> large = max(abs(z.re), abs(z.im)), small = min(abs(z.re), abs(z.im));
  const Pack<E> square = squared_modulus(z), less_one = fma(small, small, square_less_one(large));
  // Near the unit circle, the digits that `square` has lost enter through the derivative.
  const Pack<E> lost = blend(abs(less_one) < 0.5, less_one - (square - 1), Pack<E>(0));
  return or_else(is_moderate(z), 0.5 * Logarithm<E>(square).natural(lost / square),
                 SCALAR(log_modulus), z);
}

template <class E>
ROUTINE ComplexPack<E> log1p(ComplexPack<E> z) {
  const ComplexPack<E> sum{1 + z.re, z.im};
  const Pack<E> near_zero = 0.5 * log1p(fma(z.im, z.im, z.re * (2 + z.re)));
  return {blend(taxicab_norm(z) < 0.5, near_zero, log_modulus(sum)), atan2(sum.im, sum.re)};
}

// As in NumPy, small whole powers are products.
template <class E>
ROUTINE ComplexPack<E> pow(ComplexPack<E> z, ComplexPack<E> w) {
  using Real = Pack<E>;
  const Mask is_whole = w.im == 0 && round(w.re) == w.re && abs(w.re) < 100;
  const Complex<Real> one{1, 0};
  Complex<Real> power = one, square = z;
  Real count = blend(is_whole, abs(w.re), Real(0));
  for (Mask is_first = true; any(count != 0); square = multiply(square, square)) {
    const Real half = floor(0.5 * count);
    const Mask is_odd = 2 * half != count;
    power = choose(is_odd, choose(is_first, square, multiply(power, square)), power);
    is_first = is_first && !is_odd;
    count = half;
  }
  if (any(is_whole && w.re < 0)) power = choose(w.re < 0, divide(one, power), power);
  if (any(!is_whole)) power = choose(is_whole, power, exp(multiply(w, xp::log(z))));
  return or_else(!is_zero(z), power, SCALAR(pow), z, w);
}

template <class E>
ROUTINE ComplexPack<E> sinh(ComplexPack<E> z) {
  const Hyperbolic<E> x(z.re);
  const ComplexPack<E> turn = phasor(z.im), w{x.sinh * turn.re, x.cosh * turn.im};
  return or_else(has_moderate_exponential(z), w, SCALAR(sinh), z);
}

template <class E>
ROUTINE ComplexPack<E> cosh(ComplexPack<E> z) {
  const Hyperbolic<E> x(z.re);
  const ComplexPack<E> turn = phasor(z.im), w{x.cosh * turn.re, x.sinh * turn.im};
  return or_else(has_moderate_exponential(z), w, SCALAR(cosh), z);
}

template <class E>
ROUTINE ComplexPack<E> tanh(ComplexPack<E> z) {
  const Hyperbolic<E> x(z.re);
  const ComplexPack<E> turn = phasor(z.im);
  const Pack<E> denominator = fma(x.sinh, x.sinh, turn.re * turn.re);
  const ComplexPack<E> w{x.sinh * x.cosh / denominator, turn.im * turn.re / denominator};
  return or_else(has_moderate_exponential(z), w, SCALAR(tanh), z);
}

template <class E>
ROUTINE ComplexPack<E> inverse_sine(ComplexPack<E> z, bool complement) {
  using C = ComplexPack<E>;
  const C a = sqrt(C{1 - z.re, -z.im}), b = sqrt(C{1 + z.re, z.im});
  const C w{complement ? 2 * atan2(a.re, b.re) : atan2(z.re, a.re * b.re - a.im * b.im),
            asinh(a.re * b.im - a.im * b.re)};
  const auto scalar = [=](Complex<E> lane) { return xp::inverse_sine(lane, complement); };
  return or_else(taxicab_norm(z) < xp::huge<E>, w, scalar, z);
}

template <class E>
ROUTINE ComplexPack<E> atanh(ComplexPack<E> z) {
  const Pack<E> x = abs(z.re), y = abs(z.im);
  const ComplexPack<E> w{times_sign(0.25 * log1p(4 * x / fma(1 - x, 1 - x, y * y)), z.re),
                         0.5 * atan2(2 * z.im, fma(1 - x, 1 + x, -y * y))};
  return or_else(x + y < xp::huge<E> && x != 1, w, SCALAR(atanh), z);
}

}  // namespace xla_linalg
