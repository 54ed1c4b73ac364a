// The error function of packs, and its complement.
#pragma once

#include "exponential.hpp"

namespace xla_linalg {

// For |x| up to 1.
template <class E>
INLINE Pack<E> erf_of_small(Pack<E> x) {
  return fma(x, polynomial(x * x, Polynomials<E>::erf), x);
}

// For x from 1/2 on. e^(x^2) (1 + 2 x) erfc x is nearly constant, and smooth in (x - 3) / (x + 3).
template <class E>
ROUTINE Pack<E> erfc_of_large(Pack<E> x) {
  x = min(by_precision<E>(10.25, 27.5), x);  // It is zero from there on.
  const Pack<E> head = leading_half(x), weight = 1 / (1 + 2 * x);
  const Pack<E> gaussian = Exponential<E>::of(-head * head, (head - x) * (head + x)).value();
  return gaussian * fma(weight, polynomial((x - 3) / (x + 3), Polynomials<E>::erfc), weight);
}

template <class E>
ROUTINE Pack<E> erf(Pack<E> x) {
  const Pack<E> size = abs(x), small = erf_of_small(size);
  if (!any(size > 1)) return times_sign(small, x);
  // Subnormal numbers are slow, and would be lost in the difference.
  return times_sign(blend(size > 1, 1 - erfc_of_large(min(6, size)), small), x);
}

template <class E>
ROUTINE Pack<E> erfc(Pack<E> x) {
  const Pack<E> tail = erfc_of_large(abs(x));
  return blend(abs(x) < 0.5, 1 - erf_of_small(x), blend(x < 0, 2 - tail, tail));
}

}  // namespace xla_linalg
