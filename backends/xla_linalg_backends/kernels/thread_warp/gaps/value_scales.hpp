// How far rounding may have moved each eigenvalue or singular value, over eps.
// core/value_scales.py has the same formulas, with their reasons.
#pragma once

#include "../../launch/batch.hpp"

namespace xla_linalg {

// Every thread of the team must call these. An idle one touches no memory.
template <class Config, class Team>
INLINE void scale_normal_values(const LaunchArguments<Config>& arguments, Team& team, Index matrix,
                                bool idle) {
  using Real = RealOf<typename Config::T>;
  const int rows = idle ? 0 : arguments.rows, n = idle ? 0 : arguments.columns;
  const auto vectors = input_matrix<typename Config::A>(arguments, 0, matrix);
  const auto values = input_matrix<typename Config::B>(arguments, 1, matrix);
  const auto scales = output_matrix<Real>(arguments.outputs[0], matrix, 1, n);
  const auto diagonal = output_matrix<Real>(arguments.outputs[1], matrix, 1, rows);

  for (int i = team.rank(); i < rows; i += team.size()) {
    Real sum = 0;
    for (int j = 0; j < n; ++j) sum = fma(squared_modulus(vectors(i, j)), fabs(values(0, j)), sum);
    diagonal(0, i) = sum * (Real(3 * rows) / n);
  }
  team.sync();
  Real most = 0;
  for (int j = 0; j < n; ++j) most = fabs(values(0, j)) > most ? fabs(values(0, j)) : most;
  for (int j = team.rank(); j < n; j += team.size()) {
    Real sum = 0;
    for (int i = 0; i < rows; ++i) sum = fma(squared_modulus(vectors(i, j)), diagonal(0, i), sum);
    const Real least = fabs(values(0, j));
    scales(0, j) = sum < least ? least : sum > most ? most : sum;
  }
}

template <class Config, class Team>
INLINE void scale_general_values(const LaunchArguments<Config>& arguments, Team& team, Index matrix,
                                 bool idle) {
  using T = typename Config::T;
  using Real = RealOf<T>;
  const int n = idle ? 0 : arguments.columns;
  const auto vectors = input_matrix<typename Config::A>(arguments, 0, matrix);
  const auto inverse = input_matrix<typename Config::B>(arguments, 1, matrix);
  const auto values = input_matrix<typename Config::C>(arguments, 2, matrix);
  const auto scales = output_matrix<Real>(arguments.outputs[0], matrix, 1, n);
  const auto diagonal = output_matrix<T>(arguments.outputs[1], matrix, 1, n);
  const auto share = [&](int i, int j) { return multiply(vectors(i, j), inverse(j, i)); };

  for (int i = team.rank(); i < n; i += team.size()) {
    T sum{};
    for (int j = 0; j < n; ++j) sum = add_product(sum, share(i, j), values(0, j));
    diagonal(0, i) = sum;
  }
  team.sync();
  for (int j = team.rank(); j < n; j += team.size()) {
    Real sum = 0;
    for (int i = 0; i < n; ++i) sum += taxicab_norm(multiply(share(i, j), diagonal(0, i)));
    const Real least = taxicab_norm(values(0, j));
    scales(0, j) = (sum < least ? least : sum) * Real(1.5);
  }
}

}  // namespace xla_linalg
