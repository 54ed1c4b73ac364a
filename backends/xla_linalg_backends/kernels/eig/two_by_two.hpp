// The eigenvalues of a block on the diagonal.
#pragma once

#include "numbers.hpp"

namespace xla_linalg::eig {

// The block is [[a, b], [c, d]]. Near a double root, half of the digits depend on which products
// the compiler fuses, so the results of two evaluations must never be mixed.
template <class T>
struct TwoByTwo {
  using Real = RealOf<T>;

  // `nearer` is the one nearer d. Of a real block's conjugate pair, it is the one below the axis.
  ComplexOf<T> farther, nearer;
  // farther - d, free of cancellation. With c below it, it is the eigenvector of `farther`.
  ComplexOf<T> offset;

  INLINE TwoByTwo(T a, T b, T c, T d) {
    // The block may be far smaller than the matrix, so it is scaled before anything is squared.
    const T gap = subtract(a, d);
    const auto bits = max(exponent_bits(gap), max(exponent_bits(b), exponent_bits(c)));
    const Scaling<Real> scaling(max(bits, exponent_bits(tiny<Real>())));
    const Real factor = scaling.factor, size = power_of_two<Real>(scaling.exponent);
    const T half_gap = scale(gap, factor * Real(0.5));
    const T coupling = multiply(scale(b, factor), scale(c, factor));
    const T discriminant = add_product(coupling, half_gap, half_gap);
    if constexpr (is_complex<T>) {
      const T root = square_root(discriminant);
      const auto opposed = real_part(multiply(conjugate(half_gap), root)) < 0;
      const T apart = add(half_gap, choose(opposed, negate(root), root));
      offset = scale(apart, size);
      nearer = subtract(d, scale(quotient_or_zero(coupling, apart), size));
      farther = add(d, offset);
    } else {
      const Real root = sqrt(fabs(discriminant));
      const auto paired = discriminant < 0;
      const Real apart = half_gap + choose(half_gap < 0, -root, root);
      offset = {choose(paired, half_gap, apart) * size, choose(paired, root * size, Real(0))};
      farther = {d + offset.re, offset.im};
      nearer = {choose(paired, farther.re, d - quotient_or_zero(coupling, apart) * size),
                -offset.im};
    }
  }
};

}  // namespace xla_linalg::eig
