// Givens rotations.
#pragma once

#include "../thread_warp/view.hpp"
#include "normalization.hpp"

namespace xla_linalg {

// Takes (x, y) to (length, 0).
template <class Real>
struct Rotation {
  Real cosine = 1, sine = 0, length = 0;

  Rotation() = default;

  // It is the identity if it is not wanted, or if the squares of x and y underflow.
  INLINE Rotation(Real x, Real y, BoolOf<Real> wanted) {
    const Real square = fma(x, x, y * y);
    if constexpr (is_pack<Real>) {
      length = sqrt(square), cosine = x / length, sine = y / length;
    } else {
      const Real inverse = reciprocal_root(square);
      length = square * inverse, cosine = x * inverse, sine = y * inverse;
    }
    wanted = wanted && square > Real(is_single<Real> ? 0x1p-120 : 0x1p-1000);
    cosine = choose(wanted, cosine, Real(1));
    sine = choose(wanted, sine, Real(0));
    length = choose(wanted, length, x);
  }

  // The same for numbers of any size in a band at the working scale.
  static INLINE Rotation without_underflow(Real x, Real y, BoolOf<Real> wanted) {
    const BoolOf<Real> tiny = is_tiny(fabs(x) + fabs(y));
    const Real factor = choose(tiny, working_scale<Real>(), Real(1));
    Rotation rotation(x * factor, y * factor, wanted);
    rotation.length = choose(tiny, rotation.length * (1 / working_scale<Real>()), rotation.length);
    return rotation;
  }

  INLINE void rotate(Real& x, Real& y) const {
    const Real old_x = x, old_y = y;
    x = fma(cosine, old_x, sine * old_y);
    y = fma(cosine, old_y, -(sine * old_x));
  }

  // Rotates columns k and k + 1.
  INLINE void rotate(View<Real> vectors, int k) const {
#pragma unroll
    for (int i = 0; i < vectors.rows; ++i) rotate(vectors(i, k), vectors(i, k + 1));
  }
};

}  // namespace xla_linalg
