// Finds the matrices that are so close to singular that LAPACK might not agree on whether they are.
// A `strict` job gives them a code. NaN and overflow pass no test here.
#pragma once

#include <limits>

#include "kernels/fragment.hpp"
#include "operands.hpp"

namespace xla_linalg {

// A job that is this strict also bounds the condition number in the 1-norm.
constexpr Index by_condition = 2;

template <class T>
constexpr ElementOf<T> most_condition = 0.5 / std::numeric_limits<ElementOf<T>>::epsilon();

// The least size of a pivot, relative to its matrix.
template <class T>
constexpr ElementOf<T> pivot_margin = 10 * std::numeric_limits<ElementOf<T>>::epsilon();

template <class T>
constexpr ElementOf<T> most_squared_condition = 1 / (pivot_margin<T> * pivot_margin<T>);

template <class T, int N, Layout Kind>
INLINE RealOf<T> squared_norm(const Fragment<T, N, N, Thread, Kind>& x) {
  RealOf<T> total = 0;
  x.rows.each_from(0, [&](int i) {
    RealOf<T> line = 0;
    x.rows.each_from(0, [&](int j) { line += squared_modulus(x.at[i][j]); });
    total += line;
  });
  return total;
}

// The parts of a complex entry are added, which can only raise it.
template <class T>
ROUTINE RealOf<T> one_norm(View<T> x) {
  RealOf<T> greatest = 0;
  for (int j = 0; j < x.columns; ++j) {
    RealOf<T> sum = 0;
    for (int i = 0; i < x.rows; ++i) sum += taxicab_norm(x(i, j));
    greatest = choose(sum <= greatest || greatest != greatest, greatest, sum);
  }
  return greatest;
}

// Bounds the 1-norm of a definite matrix, in which no entry exceeds the geometric mean of the two
// on its diagonal.
template <class Real>
INLINE Real one_norm_by_diagonal(const Real* diagonal, int n) {
  Real sum = 0, greatest = 0;
  for (int k = 0; k < n; ++k) sum += sqrt(diagonal[k]), greatest = max(greatest, diagonal[k]);
  return sum * sqrt(greatest);
}

// Bounds the condition number of L L^H, which has this diagonal. That of its inverse holds the
// squared norms of the columns of L^-1.
template <class T>
ROUTINE RealOf<T> definite_condition(View<T> l, const RealOf<T>* diagonal) {
  T x[capacity(any_order)];
  RealOf<T> of_inverse[capacity(any_order)];
  for (int j = 0; j < l.rows; ++j) {
    of_inverse[j] = 0;
    for (int i = j; i < l.rows; ++i) {
      T sum = from_real<T>(i == j);
      for (int k = j; k < i; ++k) sum = subtract_product(sum, l(i, k), x[k]);
      x[i] = quotient(sum, real_part(l(i, i)));
      of_inverse[j] += squared_modulus(x[i]);
    }
  }
  return one_norm_by_diagonal(diagonal, l.rows) * one_norm_by_diagonal(of_inverse, l.rows);
}

INLINE Ints flagged_unless(Mask passed, Ints codes, int n) {
  return choose(codes == 0 && !passed, Ints(n + 7), codes);
}

}  // namespace xla_linalg
