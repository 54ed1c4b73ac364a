// Which singular values a pseudo-inverse keeps.
#pragma once

#include "scalar.hpp"

namespace xla_linalg {

// 1 / value, or zero for one that is cut off.
template <class Real>
INLINE Real inverse_if_kept(Real value, Real greatest, double tolerance) {
  return choose(value > greatest * Real(tolerance), 1 / value, Real(0));
}

}  // namespace xla_linalg
