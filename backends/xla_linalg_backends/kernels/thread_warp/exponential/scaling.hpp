// The choices of exp(A) = T(A / 2^s)^(2^s), for Taylor's polynomial T.
//
// T is a polynomial in X^3, whose coefficients are sums of I, X and X^2. Every power from the
// second on is a product of squares and cubes, so T is exact to rounding once those two have norms
// below 1. A matrix far from normal needs many fewer squarings for that than its own norm suggests.
// core/fallback/scaling_and_squaring.py has the same constants.
#pragma once

#include "../../group.hpp"
#include "../../scalar/division.hpp"

namespace xla_linalg {

constexpr double factorial(int k) { return k < 2 ? 1 : k * factorial(k - 1); }

template <class T>
struct Taylor {
  using Real = RealOf<T>;
  static constexpr int degree = is_single<T> ? 12 : 18;

  // The coefficients of X^k, X^(k+1) and X^(k+2) in T - I.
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
    constexpr Terms these{Real(K == 0 ? 0 : 1 / factorial(K)), Real(1 / factorial(K + 1)),
                          Real(1 / factorial(K + 2))};
    if constexpr (K == 0) {
      return these;
    } else {
      return k == K ? these : terms<K - 3>(k);
    }
  }
};

template <class Real>
INLINE Real two_to_the(int exponent) {
  return Scaling<Real>((Format<Real>::bias - exponent) << Format<Real>::shift).factor;
}

// One step of Osborne's iteration, on all rows at once. It evens out a full matrix whose rows and
// columns are in mixed units. Entries below 1 cost no squarings, and so count as 1. `Lanes` share
// a row.
template <class T, class Lanes = Group<1>>
struct Balancing {
  using Real = RealOf<T>;

  // The power of two that multiplies column i, and divides row i.
  template <class Matrix>
  static INLINE Real scale_of(int n, int i, const Matrix& a) {
    int row = exponent_bits(Real(1)), column = row;
    Lanes::each(0, n, [&](int k) {
      row = max(row, exponent_bits(a(i, k)));
      column = max(column, exponent_bits(a(k, i)));
    });
    row = Lanes::maximum(row), column = Lanes::maximum(column);
    return two_to_the<Real>((row - column) >> (Format<Real>::shift + 1));
  }

  // The `exponent_bits` of the sum of row i, once it is balanced.
  template <class Matrix, class Scales>
  static INLINE int row_bits(int n, int i, const Matrix& a, Scales scales) {
    Real sum = 0, own = 0;
    Lanes::each(0, n, [&](int k) {
      const Real factor = scales(k);
      sum = fma(taxicab_norm(a(i, k)), factor, sum);
      if (k == i) own = factor;
    });
    return exponent_bits(Lanes::sum(sum) * reciprocal(Lanes::sum(own)));
  }
};

// Whether it takes three steps through nonzero entries to get from a row to a column. A matrix such
// as a chain of decays then has small entries in exp(A) that only the highest powers reach.
template <class T>
INLINE bool is_long_path(T x, T square, T cube) {
  return taxicab_norm(x) + taxicab_norm(square) == 0 && !is_zero(cube);
}

// Scales a matrix in two steps: first so that its cube cannot overflow, and then by what the norms
// of its square and cube ask for.
template <class T>
struct Halvings {
  using Real = RealOf<T>;
  // `refine` undoes at most so many halvings, lest the cube's small entries have underflowed.
  static constexpr int most_spared = is_single<T> ? 20 : 280;
  static constexpr int least_to_balance = 8;
  // With so many squarings, paths of some 25 steps keep their digits, as in Pade's [13/13] form.
  static constexpr int least_for_long_paths = 4;

  bool finite;
  int count, most = 2 * Format<Real>::bias;
  Real factor;  // of the latest step. The first turns a matrix that is not finite to NaN.

  // From the `exponent_bits` of the largest entry.
  INLINE explicit Halvings(int bits) : finite(bits != exponent_bits(infinity<Real>())) {
    const Scaling<Real> scaling(max(bits, exponent_bits(Real(1))));
    count = finite ? scaling.exponent : 0;
    factor = finite ? scaling.factor : not_a_number<Real>();
  }

  INLINE bool wants_balancing() const { return count >= least_to_balance; }

  // From the `exponent_bits` of the balanced matrix's norm. Scaling rows and columns by powers of
  // two changes no rounding in a product, so the matrix itself is left as it is.
  INLINE void limit(int balanced_bits) {
    if (!wants_balancing()) return;
    most = max(0, root_above(balanced_bits, 1));
    count = min(count, most);
    factor = two_to_the<Real>(-count);
  }

  // From the `exponent_bits` of the two norms.
  INLINE void refine(int square_bits, int cube_bits, bool has_long_paths) {
    const int more = max(root_above(square_bits, 2), root_above(cube_bits, 3));
    int wanted = min(most, count + max(more, -min(count, int{most_spared})));
    if (has_long_paths) wanted = max(wanted + 1, int{least_for_long_paths});
    const int change = finite ? wanted - count : 0;
    count += change;
    factor = two_to_the<Real>(-change);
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
