// Inverts the singular values of a matrix that was scaled, and cuts off the small ones.
#pragma once

#include "../../scalar/arithmetic.hpp"

namespace xla_linalg {

// The result is due the matrix's factor too. It comes early if it shrinks, and late if it grows, so
// that nothing overflows on the way.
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
