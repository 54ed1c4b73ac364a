// How far rounding may have moved each eigenvalue or singular value, over eps.
// core/ops/spectral/scales.py has the same formulas, with their reasons.
#pragma once

#include "task.hpp"

namespace xla_linalg {

template <class Config>
INLINE void scale_normal_values(const GapTask<Config>& task) {
  using Real = RealOf<typename Config::T>;
  const int rows = task.arguments.rows, n = task.arguments.columns;
  const auto vectors = task.template input<0>();
  const auto values = task.template input<1>();
  const auto scales = output_matrix<Real>(task.arguments.outputs[0], task.matrix, 1, n);
  const auto diagonal = output_matrix<Real>(task.arguments.outputs[1], task.matrix, 1, rows);

  task.each(rows, [&](int i) {
    Real sum = 0;
    for (int j = 0; j < n; ++j) sum = fma(squared_modulus(vectors(i, j)), fabs(values(0, j)), sum);
    diagonal(0, i) = sum * (Real(3 * rows) / n);
  });
  Group<Config::lanes>::sync();
  Real most = 0;
  for (int j = 0; j < n; ++j) most = fabs(values(0, j)) > most ? fabs(values(0, j)) : most;
  task.each(n, [&](int j) {
    Real sum = 0;
    for (int i = 0; i < rows; ++i) sum = fma(squared_modulus(vectors(i, j)), diagonal(0, i), sum);
    const Real least = fabs(values(0, j));
    scales(0, j) = sum < least ? least : sum > most ? most : sum;
  });
}

template <class Config>
INLINE void scale_general_values(const GapTask<Config>& task) {
  using T = typename Config::T;
  using Real = RealOf<T>;
  const int n = task.arguments.columns;
  const auto vectors = task.template input<0>();
  const auto inverse = task.template input<1>();
  const auto values = task.template input<2>();
  const auto scales = output_matrix<Real>(task.arguments.outputs[0], task.matrix, 1, n);
  const auto diagonal = output_matrix<T>(task.arguments.outputs[1], task.matrix, 1, n);
  const auto participation = [&](int i, int j) { return multiply(vectors(i, j), inverse(j, i)); };

  task.each(n, [&](int i) {
    T sum{};
    for (int j = 0; j < n; ++j) sum = add_product(sum, participation(i, j), values(0, j));
    diagonal(0, i) = sum;
  });
  Group<Config::lanes>::sync();
  task.each(n, [&](int j) {
    Real sum = 0;
    for (int i = 0; i < n; ++i) sum += taxicab_norm(multiply(participation(i, j), diagonal(0, i)));
    const Real least = taxicab_norm(values(0, j));
    scales(0, j) = (sum < least ? least : sum) * Real(1.5);
  });
}

}  // namespace xla_linalg
