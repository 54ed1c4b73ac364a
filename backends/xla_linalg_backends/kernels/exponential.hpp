// The choices of exp(A) = T(A / 2^s)^(2^s), for Taylor's polynomial T.
//
// T is a polynomial in X^3, whose coefficients are sums of I, X and X^2. Every power from the
// second on is a product of squares and cubes, so T is exact to rounding once those two have norms
// below 1. A matrix far from normal needs many fewer squarings for that than its own norm suggests,
// and each squaring doubles the error. core/exponential.py has the same constants.
#pragma once

#include "division.hpp"

namespace xla_linalg {

constexpr double factorial(int k) { return k < 2 ? 1 : k * factorial(k - 1); }

template <class T>
struct Taylor {
  using Real = RealOf<T>;
  static constexpr int degree = is_single<T> ? 12 : 18;

  // The coefficients of X^k, X^(k+1) and X^(k+2).
  struct Terms {
    Real low, middle, high;

    INLINE Terms for_multiple(Real factor) const {
      return {low, middle * factor, high * factor * factor};
    }

    INLINE T add_to(T sum, bool on_diagonal, T x, T square) const {
      sum = add_scaled(add_scaled(sum, square, high), x, middle);
      return add(sum, T{on_diagonal ? low : Real(0)});
    }
  };

  static constexpr Real leading = Real(1 / factorial(degree));

  template <int K = degree - 3>
  static INLINE Terms terms(int k) {
    constexpr Terms these{Real(1 / factorial(K)), Real(1 / factorial(K + 1)),
                          Real(1 / factorial(K + 2))};
    if constexpr (K == 0) {
      return these;
    } else {
      return k == K ? these : terms<K - 3>(k);
    }
  }
};

// Scales a matrix in two steps: first so that its cube cannot overflow, and then by what the norms
// of its square and cube ask for.
template <class T>
struct Halvings {
  using Real = RealOf<T>;
  // Below the first scaling. Beyond that the cube's small entries could have underflowed.
  static constexpr int most_spared = is_single<T> ? 20 : 280;

  bool finite;
  int count;
  Real factor;  // of the latest step. The first turns a matrix that is not finite to NaN.

  // From the `exponent_bits` of the largest entry.
  INLINE explicit Halvings(int bits) : finite(bits != exponent_bits(infinity<Real>())) {
    const Scaling<Real> scaling(max(bits, exponent_bits(Real(1))));
    count = finite ? scaling.exponent : 0;
    factor = finite ? scaling.factor : not_a_number<Real>();
  }

  // From the `exponent_bits` of the two norms.
  INLINE void refine(int square_bits, int cube_bits) {
    const int more = max(root_above(square_bits, 2), root_above(cube_bits, 3));
    const int change = finite ? max(more, -min(count, int{most_spared})) : 0;
    count += change;
    set_high_bits(factor, (Format<Real>::bias - change) << Format<Real>::shift);
  }

 private:
  // An exponent e for which 2^(root e) exceeds the number.
  static INLINE int root_above(int bits, int root) {
    constexpr int bias = Format<Real>::bias;
    const int above = (bits >> Format<Real>::shift) - bias + 1;
    return ceil_div(above + root * bias, root) - bias;
  }
};

}  // namespace xla_linalg
