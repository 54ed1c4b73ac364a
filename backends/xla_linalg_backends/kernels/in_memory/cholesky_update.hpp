// The lower factor of L L^H + V V^H, or of L L^H - V V^H, by a rotation for each entry of V.
//
// A downdate applies its hyperbolic rotations in the mixed form, which is stable: Bojanczyk, Brent,
// Van Dooren and de Hoog, "A note on downdating the Cholesky factorization" (1987).
#pragma once

#include "pivoting.hpp"

namespace xla_linalg {

// Collective, and ends with a barrier. It overwrites both matrices, and returns a failure code.
template <class Threads, class T>
INLINE IntOf<T> update_cholesky(View<T> l, View<T> v, bool downdates) {
  using Real = RealOf<T>;
  using Int = IntOf<T>;
  const int n = l.rows;
  const BoolOf<T> factor_is_finite = is_finite_up_to<Threads>(l, 0);
  const BoolOf<T> is_finite = is_finite_up_to<Threads>(v, v.columns) && factor_is_finite;
  Int code = choose(is_finite, Int(0), Int(n + 1));
  Threads::sync();
#pragma unroll 1
  for (int j = 0; j < n; ++j) {
    // A factor that comes from QR may have a diagonal that is not positive.
    const Split<T> head(l(j, j));
    const Real modulus = sqrt(squared_modulus(head.mantissa));
    Real pivot = modulus / head.factor;
    if (const auto turns = real_part(l(j, j)) != taxicab_norm(l(j, j)); any(turns)) {
      const T phase = choose(turns, quotient(head.mantissa, modulus), from_real<T>(1));
      Threads::each(j + 1, n, [&](int i) { l(i, j) = multiply(l(i, j), conjugate(phase)); });
    }
#pragma unroll 1
    for (int c = 0; c < v.columns; ++c) {
      const Real factor = Scaling<Real>(max(exponent_bits(pivot), exponent_bits(v(j, c)))).factor;
      const Real d = pivot * factor;
      const T x = scale(v(j, c), factor);
      if (downdates) {
        const Real size = sqrt(squared_modulus(x)), length = sqrt((d - size) * (d + size));
        const Real cosine = length / d, secant = d / length;
        const T sine = quotient(x, d);
        Threads::each(j + 1, n, [&](int i) {
          const T entry = scale(subtract_product(l(i, j), conjugate(sine), v(i, c)), secant);
          l(i, j) = entry, v(i, c) = subtract_product(scale(v(i, c), cosine), sine, entry);
        });
        pivot = length / factor;
      } else {
        const Real length = sqrt(fma(d, d, squared_modulus(x)));
        const Real cosine = choose(length == 0, Real(1), d / length);
        const T sine = choose(length == 0, T{}, quotient(x, length));
        Threads::each(j + 1, n, [&](int i) {
          const T entry = l(i, j), other = v(i, c);
          l(i, j) = add_product(scale(entry, cosine), conjugate(sine), other);
          v(i, c) = subtract_product(scale(other, cosine), sine, entry);
        });
        pivot = length / factor;
      }
    }
    if (downdates) code = choose(code == 0 && !(pivot > 0), Int(j + 1), code);
    Threads::sync();
    if (Threads::rank() == 0) l(j, j) = from_real<T>(pivot);
  }
  Threads::sync();
  return code;
}

}  // namespace xla_linalg
