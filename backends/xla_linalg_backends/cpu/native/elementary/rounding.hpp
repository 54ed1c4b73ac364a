// Rounding to integers, and division with a remainder.
#pragma once

#include "kernels/fused/real_functions.hpp"
#include "lanes.hpp"
#include "representation.hpp"

namespace xla_linalg {

// Halves go to the even neighbour.
template <class E>
INLINE Pack<E> round(Pack<E> x) {
  const Pack<E> size = abs(x), whole = (size + integer_spacing<E>)-integer_spacing<E>;
  return blend(size < integer_spacing<E>, times_sign(whole, x), x);
}

template <class E>
INLINE Pack<E> floor(Pack<E> x) {
  const Pack<E> nearest = round(x);
  return blend(nearest > x, nearest - 1, nearest);
}
template <class E>
INLINE Pack<E> ceil(Pack<E> x) {
  return -floor(-x);
}
template <class E>
INLINE Pack<E> trunc(Pack<E> x) {
  return times_sign(floor(abs(x)), x);
}

// It is exact. The rounded quotient may be one too large.
template <class E>
ROUTINE Pack<E> fmod(Pack<E> x, Pack<E> y) {
  const Pack<E> a = abs(x), b = abs(y), quotient = floor(a / b), head = leading_half(b);
  const Pack<E> rest = (a - quotient * head) - quotient * (b - head);
  const Mask is_exact = quotient < by_precision<E>(0x1p11, 0x1p25) && a + b < Limits<E>::max() / 2;
  return or_else(is_exact, times_sign(blend(rest < 0, rest + b, rest), x), SCALAR(fmod), x, y);
}

template <class E>
INLINE Mask have_opposite_signs(Pack<E> x, Pack<E> y) {
  return (x < 0 && y > 0) || (x > 0 && y < 0);
}

template <class E>
INLINE Pack<E> remainder(Pack<E> x, Pack<E> y) {
  const Pack<E> rest = fmod(x, y);
  return copysign(blend(have_opposite_signs(rest, y), rest + y, rest), y);
}

template <class E>
INLINE Pack<E> floor_divide(Pack<E> x, Pack<E> y) {
  const Pack<E> rest = fmod(x, y), toward_zero = (x - rest) / y;
  const Pack<E> quotient = blend(have_opposite_signs(rest, y), toward_zero - 1, toward_zero);
  const Pack<E> below = floor(quotient), nearest = blend(quotient - below > 0.5, below + 1, below);
  return blend(y == 0, x / y, copysign(nearest, times_sign(x, y)));
}

}  // namespace xla_linalg
