// Prepares a matrix for an iteration that squares its entries.
#pragma once

#include "../../scalar/division.hpp"

namespace xla_linalg {

// Takes the largest entry near 1 by a power of two. A matrix that is not finite becomes zero, so
// that it costs no rounds.
template <class T>
struct Normalization {
  BoolOf<T> finite;
  RealOf<T> factor;

  // `each_entry(visit)` passes each entry by reference.
  template <class Entries>
  static INLINE Normalization of(Entries each_entry) {
    IntOf<T> bits = 0;
    each_entry([&](T x) { bits = max(bits, exponent_bits(x)); });
    const Normalization result = for_exponent(bits);
    each_entry([&](T& x) { x = result.applied_to(x); });
    return result;
  }

  // From the greatest `exponent_bits` of the entries.
  static INLINE Normalization for_exponent(IntOf<T> bits) {
    return {bits != exponent_bits(infinity<RealOf<T>>()), Scaling<RealOf<T>>(bits).factor};
  }

  INLINE T applied_to(T x) const { return choose(finite, scale(x, factor), T{}); }

  // The failure code of core/errors.py.
  INLINE IntOf<T> code(BoolOf<T> converged, int columns) const {
    using Int = IntOf<T>;
    return choose(finite, choose(converged, Int(0), Int(columns + 2)), Int(columns + 1));
  }
};

}  // namespace xla_linalg
