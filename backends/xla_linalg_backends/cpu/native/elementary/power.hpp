// Powers and lengths of packs.
#pragma once

#include "logarithm.hpp"
#include "rounding.hpp"

namespace xla_linalg {

// log x as high + low, where `high` has half the digits. The exponential multiplies the error of
// y log x by as much as `exp_limit`, so the working precision would not do.
template <class E>
struct ExtendedLogarithm {
  Pack<E> high, low;

  // As in `Logarithm`, with s so short that its cube is exact. By the addition theorem, that
  // leaves out atanh t for a tiny t.
  INLINE explicit ExtendedLogarithm(Pack<E> x) {
    using Real = Pack<E>;
    const Logarithm<E> parts(x);
    const Real f = parts.fraction, head = leading_half(f);
    const Real s = shortened<Limits<E>::digits / 3>(f / (2 + f)), square = s * s, cube = square * s;
    const Real t = (((f - 2 * s) - s * head) - s * (f - head)) / (2 + f - s * f);
    const Real left_out = fma(t * t, t * (1.0 / 3), t);
    const Real third = leading_half(cube * (1.0 / 3));
    const Real series = fma(cube * square, polynomial(square, Polynomials<E>::atanh_tail),
                            (cube - 3 * third) * (1.0 / 3));
    const Real rest = fma(parts.exponent, Ln2<E>::low, 2 * (series + left_out));
    const Real whole = parts.exponent * Ln2<E>::high;
    high = leading_half(whole + 2 * (s + third) + rest);
    low = (((whole - high) + 2 * s) + 2 * third) + rest;
  }
};

template <class E>
ROUTINE Pack<E> pow(Pack<E> x, Pack<E> y) {
  using Real = Pack<E>;
  // Beyond this, inf included, y acts as one even integer.
  y = clamped(y, by_precision<E>(0x1p40, 0x1p70));
  const ExtendedLogarithm<E> logarithm(abs(x));
  const Real head = leading_half(y), product = head * logarithm.high;
  const Real rest = fma(y - head, logarithm.high, y * logarithm.low);
  const Real high = clamped(product, exp_limit<E>), low = blend(high == product, rest, Real(0));
  Real power = Exponential<E>::of(high, low).value();
  if (!any(!is_positive_finite(x) || isnan(y))) return power;

  const Real limit = blend(y > 0, abs(x), 1 / abs(x));
  power = blend(is_positive_finite(abs(x)), power, limit);
  const Mask is_whole = round(y) == y, is_odd = is_whole && 2 * round(0.5 * y) != y;
  const Mask is_undefined = isnan(y) || (is_positive_finite(-x) && !is_whole);
  power = blend(is_undefined, Real(Limits<E>::quiet_NaN()), power);
  return blend(x == 1 || y == 0, Real(1), blend(is_odd, times_sign(power, x), power));
}

template <class E>
INLINE Pack<E> hypot(Pack<E> x, Pack<E> y) {
  using Real = Pack<E>;
  const Scaling<Real> scaling(exponent_bits(Complex<Real>{x, y}));
  const Real length = sqrt(squared_modulus(scale(Complex<Real>{x, y}, scaling.factor)));
  return blend(isinf(x) || isinf(y), infinity<Real>(), unscaled(length, scaling.factor));
}

}  // namespace xla_linalg
