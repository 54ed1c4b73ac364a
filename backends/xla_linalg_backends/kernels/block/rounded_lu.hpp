// A second LU factorisation for a matrix that may be singular, with the rounding of lu.hpp's.
#pragma once

#include "../scalar/division.hpp"
#include "../thread_warp/pivots.hpp"
#include "copy.hpp"

namespace xla_linalg::block {

// Collective. Ends with a barrier. `pivots` are in LAPACK's form.
template <class T, class Matrix>
INLINE bool has_doubtful_pivot(const Matrix& a, OutputMatrix<T> lu, const int* pivots, int steps) {
  bool doubtful = false;
  for (int k = thread(); k < steps; k += Block::threads()) {
    const int origin = origin_of(k, steps, [&](int step) { return pivots[step] - 1; });
    doubtful |= is_doubtful(lu(k, k), k, [&](int j) { return a(origin, j); });
  }
  return any(doubtful);
}

// Applies the first k steps to an entry.
template <class T>
INLINE T reduced_entry(OutputMatrix<T> lu, int i, int j, int k) {
  T sum = lu(i, j);
#pragma unroll 4
  for (int step = 0; step < k; ++step)
    sum = subtract_rounded_product(sum, lu(i, step), lu(step, j));
  return sum;
}

// Collective. Ends with a barrier. Crout's order needs no panel, and writes each entry once.
template <class T, class Matrix>
INLINE void factor_with_rounded_products(int m, int n, const Matrix& a, OutputMatrix<T> lu,
                                         int* pivots, BlockMaximum& magnitudes,
                                         BlockMaximum& rows) {
  copy_finite(m, n, a, lu);
#pragma unroll 1
  for (int k = 0; k < min(m, n); ++k) {
    int magnitude = -1, row = 0;
#pragma unroll 1
    for (int i = k + thread(); i < m; i += Block::threads()) {
      T entry = reduced_entry(lu, i, k, k);
      if (k == m - 1 && k == n - 1 && is_residue(entry, lu(i, k))) entry = T{};
      lu(i, k) = entry;
      if (const int rank = pivot_rank(entry); rank > magnitude) {
        magnitude = rank;
        row = i;
      }
    }
    const bool largest = magnitude == magnitudes.of(magnitude);
    const int chosen = -rows.of(largest ? -row : -m);  // The first row wins a tie.
    if (thread() == 0) pivots[k] = chosen + 1;
#pragma unroll 1
    for (int j = thread(); j < n; j += Block::threads()) swap_if(true, lu(k, j), lu(chosen, j));
    sync();
    const T pivot = lu(k, k);
    const Divisor<T> divisor = Divisor<T>::of(pivot);
#pragma unroll 1
    for (int i = k + 1 + thread(); i < m; i += Block::threads()) {
      lu(i, k) = choose(is_zero(pivot), T{}, divisor.multiplier(lu(i, k), pivot));
    }
#pragma unroll 1
    for (int j = k + 1 + thread(); j < n; j += Block::threads())
      lu(k, j) = reduced_entry(lu, k, j, k);
    sync();
  }
}

}  // namespace xla_linalg::block
