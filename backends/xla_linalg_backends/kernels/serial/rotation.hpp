// Plane rotations of a matrix whose norm is near 1.
#pragma once

#include "view.hpp"

namespace xla_linalg {

// Takes (x, y) to (length, 0).
template <class Real>
struct Rotation {
  Real cosine, sine, length;

  // The identity where it is not wanted. So it is where the squares would underflow, and y is
  // then far too small to matter.
  INLINE Rotation(Real x, Real y, BoolOf<Real> wanted) {
    const Real square = fma(x, x, y * y);
    const Real root = sqrt(square);
    wanted = wanted && square > Real(is_single<Real> ? 0x1p-120 : 0x1p-1000);
    cosine = choose(wanted, x / root, Real(1));
    sine = choose(wanted, y / root, Real(0));
    length = choose(wanted, root, x);
  }

  INLINE void turn(Real& x, Real& y) const {
    const Real old_x = x, old_y = y;
    x = fma(cosine, old_x, sine * old_y);
    y = fma(cosine, old_y, -(sine * old_x));
  }

  // Turns columns k and k + 1.
  INLINE void turn(View<Real> vectors, int k) const {
    for (int i = 0; i < vectors.rows; ++i) turn(vectors(i, k), vectors(i, k + 1));
  }
};

}  // namespace xla_linalg
