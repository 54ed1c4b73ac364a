// log and ldexp of packs, as far as a determinant needs them.
#pragma once

#include "pack.hpp"
#include "kernels/scalar/division.hpp"

namespace xla_linalg {

// x is a positive normal number. Near 1, log x = 2 (z + z^3/3 + ...) for z = (x - 1) / (x + 1).
template <class Element>
INLINE Pack<Element> log(Pack<Element> x) {
  using Real = Pack<Element>;
  const Scaling<Real> scaling(exponent_bits(x * 1.4142135623730951));
  const Real near_one = x * scaling.factor;
  const Real z = (near_one - 1) / (near_one + 1);
  Real series = 0;
  for (int power = is_single<Real> ? 9 : 21; power > 0; power -= 2) {
    series = fma(series, z * z, Real(2.0 / power));
  }
  return fma(Real(scaling.exponent), Real(0.6931471805599453094), series * z);
}

// Three normal powers of two take any finite number out of range.
template <class Element>
INLINE Pack<Element> ldexp(Pack<Element> x, Ints exponent) {
  using F = Format<Element>;
  for (int round = 0; round < 3; ++round) {
    const Ints step = max(1 - F::bias, min(exponent, F::bias));
    x = x * power_of_two<Pack<Element>>(step);
    exponent += -step;
  }
  return x;
}

}  // namespace xla_linalg
