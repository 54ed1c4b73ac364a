// Scaling by powers of two, for iterations that square the entries of a matrix.
#pragma once

#include "../scalar/division.hpp"

namespace xla_linalg {

template <class Real>
INLINE Real unit_roundoff() {
  return Real(is_single<Real> ? 0x1p-24 : 0x1p-53);
}

// The iterations work at a norm near this, not near 1, so that squares can use every exponent.
template <class Real>
INLINE Real working_scale() {
  return Real(is_single<Real> ? 0x1p48 : 0x1p480);
}

// Whether a block with such an entry must be multiplied by that scale again before it is squared.
template <class Real>
INLINE BoolOf<Real> is_tiny(Real x) {
  return fabs(x) < Real(0x1p-18);
}

// Takes the largest entry near 1. A matrix that is not finite becomes zero, and so costs no sweeps.
template <class T>
struct Normalization {
  BoolOf<T> finite;
  RealOf<T> factor;

  // From the greatest `exponent_bits` of the entries.
  static INLINE Normalization for_exponent(IntOf<T> bits) {
    return {bits != exponent_bits(infinity<RealOf<T>>()), Scaling<RealOf<T>>(bits).factor};
  }

  // Collective, and scales the matrix. `each_entry(visit)` passes this thread's by reference.
  template <class Threads, class Entries>
  static INLINE Normalization of(Entries each_entry) {
    IntOf<T> bits = 0;
    each_entry([&](T x) { bits = max(bits, exponent_bits(x)); });
    const Normalization result = for_exponent(Threads::maximum(bits));
    each_entry([&](T& x) { x = result.applied_to(x); });
    return result;
  }

  INLINE T applied_to(T x) const { return choose(finite, scale(x, factor), T{}); }

  // The failure code of core/errors.py.
  INLINE IntOf<T> code(BoolOf<T> converged, int columns) const {
    using Int = IntOf<T>;
    return choose(finite, choose(converged, Int(0), Int(columns + 2)), Int(columns + 1));
  }
};

// Inverts the singular values of a normalized matrix, and cuts off the small ones. The result must
// be multiplied by the normalization's factor too. That is done `early` if it shrinks the result
// and `late` if it enlarges it, so that nothing overflows on the way.
template <class Real>
struct Cutoff {
  Real limit, early, late;

  INLINE Cutoff(Real greatest, double tolerance, Real factor)
      : limit(greatest * Real(tolerance)),
        early(min(factor, Real(1))),
        late(max(factor, Real(1))) {}

  INLINE Real inverse(Real value) const { return choose(value > limit, early / value, Real(0)); }
};

}  // namespace xla_linalg
