// One thread's eigh or eigvalsh of the graded matrices of a pack.
#pragma once

#include "../spectral/band.hpp"
#include "../spectral/normalization.hpp"
#include "jacobi.hpp"

namespace xla_linalg {

// From the lower triangle.
template <class T>
INLINE BoolOf<T> is_graded(View<T> lower) {
  const int n = lower.rows;
  IntOf<T> largest = 0, least_diagonal = exponent_bits(infinity<RealOf<T>>());
  BoolOf<T> both_signs = false;
  for (int j = 0; j < n; ++j) {
    both_signs = both_signs || differ_in_sign(lower(j, j), lower(0, 0));
    const IntOf<T> diagonal = exponent_bits(as_diagonal_entry(lower(j, j)));
    least_diagonal = min(least_diagonal, diagonal), largest = max(largest, diagonal);
    for (int i = j + 1; i < n; ++i) largest = max(largest, exponent_bits(lower(i, j)));
  }
  const Grading<T> grading(largest, binades_for_jacobi<T>(n, both_signs));
  BoolOf<T> graded = false;
  if (!any(grading.is_small_diagonal(least_diagonal))) return graded;
  for (int i = 0; i < n; ++i) {
    const IntOf<T> diagonal = exponent_bits(real_part(lower(i, i)));
    if (!any(grading.is_small_diagonal(diagonal))) continue;
    IntOf<T> row = diagonal;
    for (int j = 0; j < i; ++j) row = max(row, exponent_bits(lower(i, j)));
    for (int j = i + 1; j < n; ++j) row = max(row, exponent_bits(lower(j, i)));
    graded = graded || grading.is_small_row(diagonal, row);
  }
  return graded;
}

// Gives each row's `row_scale`, and returns the largest entry.
template <class Real, class Entry>
INLINE Real find_row_scales(Entry entry, Real* scales, int n) {
  Real largest = 0;
  for (int i = 0; i < n; ++i) {
    scales[i] = 0;
    for (int j = 0; j < n; ++j) scales[i] = max(scales[i], largest_part(entry(i, j)));
    largest = max(largest, scales[i]);
  }
  for (int i = 0; i < n; ++i) scales[i] = row_scale(real_part(entry(i, i)), scales[i], largest);
  return largest;
}

template <class T>
INLINE void exchange_columns_if(BoolOf<T> condition, View<T> x, int p, int q) {
  if (!any(condition)) return;
  for (int i = 0; i < x.rows; ++i) swap_if(condition, x(i, p), x(i, q));
}

template <class T>
INLINE void exchange_rows_and_columns_if(BoolOf<T> condition, View<T> x, int p, int q) {
  exchange_columns_if(condition, x, p, q);
  exchange_columns_if(condition, x.transposed(), p, q);
}

template <class T>
struct GradedThreadSolver {
  using Real = RealOf<T>;

  View<T> a;                     // n x n
  View<T> vectors;               // n x n, or 0 x n if none are wanted
  JacobiRotation<T>* rotations;  // n / 2 + 1
  Real* values;                  // n, which end in rising order

  // Returns the failure code. A matrix that is not wanted becomes zero, and so costs no sweeps.
  INLINE IntOf<T> solve(View<T> lower, BoolOf<T> wanted) const {
    const int n = a.columns;
    a.each([&](int i, int j) { a(i, j) = choose(wanted, hermitian_entry(lower, i, j), T{}); });
    const Real largest = find_row_scales(a, values, n);
    const Real factor = Jacobi<T, Thread>::factor_for(largest);
    a.each([&](int i, int j) { a(i, j) = scale(a(i, j), factor); });
    set_identity(vectors);
    const Band<Real> keys{values, nullptr, n};
    keys.template sort<false>([&](int p, int q, BoolOf<T> where) {
      exchange_rows_and_columns_if(where, a, p, q);
      exchange_columns_if(where, vectors, p, q);
    });

    const auto converged = Jacobi<T, Thread>{a, vectors, rotations}.run(largest * factor);
    for (int k = 0; k < n; ++k) values[k] = real_part(a(k, k));
    keys.template sort<true>(
        [&](int p, int q, BoolOf<T> where) { exchange_columns_if(where, vectors, p, q); });
    // Adding zero clears the sign of a zero, which a neighbour's rotation can change.
    for (int k = 0; k < n; ++k) values[k] = values[k] / factor + 0;
    vectors.each([&](int i, int j) { vectors(i, j) = add(vectors(i, j), T{}); });
    return Normalization<T>{true, factor}.code(converged, n);
  }
};

}  // namespace xla_linalg
