// Gaussian elimination of a tridiagonal matrix with partial pivoting, as in LAPACK's gtsv.
#pragma once

#include "pivoting.hpp"

namespace xla_linalg {

// As LAPACK does, it rounds the product. The same pivots are then exactly zero.
template <class T>
INLINE T minus_rounded_product(T sum, T a, T b) {
  return add(sum, negate(multiply(a, b)));
}

template <class T>
struct TridiagonalElimination {
  T head, beside;  // of the row that has yet to be a pivot's

  struct Step {
    BoolOf<T> swaps;
    T multiplier;
    T upper[3];  // a row of U, from its pivot on
  };

  // Takes the entries of the next row, and eliminates a column.
  INLINE Step next(T below, T diagonal, T above) {
    T top[] = {head, beside, T{}}, bottom[] = {below, diagonal, above};
    const BoolOf<T> swaps = taxicab_norm(below) > taxicab_norm(head);
#pragma unroll
    for (int k = 0; k < 3; ++k) swap_if(swaps, top[k], bottom[k]);
    const T multiplier = quotient(bottom[0], top[0]);
    head = minus_rounded_product(bottom[1], multiplier, top[1]);
    beside = minus_rounded_product(bottom[2], multiplier, top[2]);
    return {swaps, multiplier, {top[0], top[1], top[2]}};
  }
};

}  // namespace xla_linalg
