// One Householder reflector, in LAPACK's form.
#pragma once

#include "division.hpp"

namespace xla_linalg {

// H = I - tau v v^H, with v[0] = 1, such that H^H x = (beta, 0, ..., 0) and beta is real.
template <class T>
struct Reflector {
  using Real = RealOf<T>;
  T tau, inverse;
  Real beta, factor;

  // `scaling` takes the largest entry of x near 1, so that v is accurate even for a subnormal x.
  // `tail` is the sum of the squared moduli of the scaled x[1:].
  static INLINE Reflector of(T head, Real tail, Real scaling) {
    const T alpha = scale(head, scaling);
    const Real norm = sqrt(squared_modulus(alpha) + tail);
    const Real beta = real_part(alpha) < 0 ? norm : -norm;
    const T gap = add(alpha, T{-beta});
    const T tau =
        map_parts(gap, [=](Real part) { return corrected_quotient(part, norm, reciprocal(norm)); });
    const T inverse = scale(conjugate(gap), reciprocal(squared_modulus(gap)));
    // LAPACK leaves a column alone if it already has the form that is wanted.
    const bool needed = tail != 0 || !is_zero(add(alpha, T{-real_part(alpha)}));
    return {choose(needed, choose(beta < 0, tau, negate(tau)), T{}), choose(needed, inverse, T{}),
            needed ? beta / scaling : real_part(head), scaling};
  }

  // The entry of v for an entry of x[1:].
  INLINE T entry(T x) const { return multiply(scale(x, factor), inverse); }
};

}  // namespace xla_linalg
