// The lower factor of L L^H + V V^H, or of L L^H - V V^H, by a rotation for each entry of V.
//
// A downdate applies its hyperbolic rotations in the mixed form, which is stable: Bojanczyk, Brent,
// Van Dooren and de Hoog, "A note on downdating the Cholesky factorization" (1987).
#pragma once

#include "pivoting.hpp"

namespace xla_linalg {

// A factor that comes from QR may have a diagonal that is not positive.
template <class T>
struct DiagonalEntry {
  Split<T> split;
  RealOf<T> modulus, pivot;
  BoolOf<T> turns;

  INLINE explicit DiagonalEntry(T entry)
      : split(entry),
        modulus(sqrt(squared_modulus(split.mantissa))),
        pivot(modulus / split.factor),
        turns(real_part(entry) != taxicab_norm(entry)) {}

  INLINE T phase() const {
    return choose(turns, quotient(split.mantissa, modulus), from_real<T>(1));
  }
};

// Turns an entry of V into a pivot, which it replaces.
template <class T>
struct UpdateRotation {
  using Real = RealOf<T>;

  Real pivot, cosine, secant = 1;
  T sine;

  INLINE UpdateRotation(Real old, T entry, bool downdates) {
    const Real factor = Scaling<Real>(max(exponent_bits(old), exponent_bits(entry))).factor;
    const Real d = old * factor;
    const T x = scale(entry, factor);
    if (downdates) {
      const Real size = sqrt(squared_modulus(x)), length = sqrt((d - size) * (d + size));
      cosine = length / d, secant = d / length, sine = quotient(x, d), pivot = length / factor;
    } else {
      const Real length = sqrt(fma(d, d, squared_modulus(x)));
      cosine = choose(length == 0, Real(1), d / length);
      sine = choose(length == 0, T{}, quotient(x, length)), pivot = length / factor;
    }
  }

  INLINE void apply(T& of_l, T& of_v, bool downdates) const {
    const T old = of_l, other = of_v;
    const T entry = downdates ? scale(subtract_product(old, conjugate(sine), other), secant)
                              : add_product(scale(old, cosine), conjugate(sine), other);
    of_l = entry, of_v = subtract_product(scale(other, cosine), sine, downdates ? entry : old);
  }
};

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
    const DiagonalEntry<T> head(l(j, j));
    Real pivot = head.pivot;
    if (any(head.turns)) {
      const T phase = head.phase();
      Threads::each(j + 1, n, [&](int i) { l(i, j) = multiply(l(i, j), conjugate(phase)); });
    }
#pragma unroll 1
    for (int c = 0; c < v.columns; ++c) {
      const UpdateRotation<T> rotation(pivot, v(j, c), downdates);
      if (downdates) {  // The test stays outside the loops.
        Threads::each(j + 1, n, [&](int i) { rotation.apply(l(i, j), v(i, c), true); });
      } else {
        Threads::each(j + 1, n, [&](int i) { rotation.apply(l(i, j), v(i, c), false); });
      }
      pivot = rotation.pivot;
    }
    if (downdates) code = choose(code == 0 && !(pivot > 0), Int(j + 1), code);
    Threads::sync();
    if (Threads::rank() == 0) l(j, j) = from_real<T>(pivot);
  }
  Threads::sync();
  return code;
}

}  // namespace xla_linalg
