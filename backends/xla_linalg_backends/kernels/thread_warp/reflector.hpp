// One Householder reflector, in LAPACK's form.
#pragma once

#include "../scalar/division.hpp"

namespace xla_linalg {

// H = I - tau v v^H, with v[0] = 1, such that H^H x = (beta, 0, ..., 0) and beta is real.
template <class T>
struct Reflector {
  using Real = RealOf<T>;
  T tau, inverse;
  Real beta, factor;

  // `scaling` is the power of two that takes the largest entry of x near 1, so that v is accurate
  // even for a subnormal x. `tail` is the sum of the squared moduli of the scaled x[1:].
  static INLINE Reflector of(T head, Real tail, Real scaling) {
    const T alpha = scale(head, scaling);
    const Real norm = sqrt(squared_modulus(alpha) + tail);
    const Real beta = choose(real_part(alpha) < 0, norm, -norm);
    const T gap = add(alpha, T{-beta});
    const T tau =
        map_parts(gap, [=](Real part) { return corrected_quotient(part, norm, reciprocal(norm)); });
    const T inverse = scale(conjugate(gap), reciprocal(squared_modulus(gap)));
    // LAPACK leaves a column alone if it already has the form that is wanted.
    const BoolOf<T> needed = tail != 0 || !is_zero(add(alpha, T{-real_part(alpha)}));
    return {choose(needed, choose(beta < 0, tau, negate(tau)), T{}), choose(needed, inverse, T{}),
            choose(needed, unscaled(beta, scaling), real_part(head)), scaling};
  }

  // The smallest normal number, unless these exponent bits of x[1:] are zero. Its squares can all
  // underflow, and the rows of a graded matrix would then not be reflected.
  static INLINE Real least_tail(IntOf<T> bits) {
    Real least;
    set_high_bits(least, min(bits, 1 << Format<Real>::shift));
    return least;
  }

  // Collective. `each_in_tail(visit)` visits this lane's entries of x[1:].
  template <class Group, class Tail>
  static INLINE Reflector of_column(T head, Tail each_in_tail) {
    IntOf<T> bits = 0;
    each_in_tail([&](T x) { bits = max(bits, exponent_bits(x)); });
    const Scaling<Real> scaling(Group::maximum(max(bits, exponent_bits(head))));
    Real tail = least_tail(bits);
    each_in_tail([&](T x) { tail += squared_modulus(scale(x, scaling.factor)); });
    return of(head, Group::sum(tail), scaling.factor);
  }

  // The entry of v for an entry of x[1:].
  INLINE T entry(T x) const { return multiply(scale(x, factor), inverse); }
};

// Multiplies x[first_column:Columns] by I - tau() v v^H. `each_entry(visit)` visits each (i, v[i]).
template <int Columns, class T, class Matrix, class Entries, class Tau>
INLINE void reflect(Matrix& x, int first_column, Entries each_entry, Tau tau) {
  T w[Columns] = {};
  each_entry([&](int i, T v) {
#pragma unroll
    for (int c = 0; c < Columns; ++c) {
      if (c >= first_column) w[c] = add_product(w[c], conjugate(v), x[c][i]);
    }
  });
  const T factor = tau();
#pragma unroll
  for (int c = 0; c < Columns; ++c) w[c] = multiply(factor, w[c]);
  each_entry([&](int i, T v) {
#pragma unroll
    for (int c = 0; c < Columns; ++c) {
      if (c >= first_column) x[c][i] = subtract_product(x[c][i], v, w[c]);
    }
  });
}

}  // namespace xla_linalg
