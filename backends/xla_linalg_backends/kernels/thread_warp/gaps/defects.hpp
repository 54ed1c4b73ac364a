// Whether a Jordan block spoils a gradient through eigenvalues. core/ops/spectral/eig.py has the
// same rule, with its reasons.
#pragma once

#include "weights.hpp"

namespace xla_linalg {

// Returns whether the matrix fails.
template <class Config>
INLINE bool check_for_defect(const GapTask<Config>& task) {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Table = PairTable<Config>;
  constexpr Real ill = is_single<T> ? 394.80597 : 741455.2;           // eps^(-3/8)
  constexpr Real lost = is_single<T> ? 1.6038831e-6 : 4.5474735e-13;  // eps^(3/4) / 4
  const int n = task.arguments.columns;
  const auto inverse = input_matrix<typename Table::Entries>(task.arguments, 0, task.matrix);
  const auto gradient = input_matrix<typename Table::Entries>(task.arguments, 1, task.matrix);
  const auto values = input_matrix<typename Table::Entries>(task.arguments, 2, task.matrix);
  const auto gvalues = input_matrix<typename Table::Entries>(task.arguments, 3, task.matrix);
  const auto scales = input_matrix<typename Table::Reals>(task.arguments, 4, task.matrix);
  const auto greater_or_nan = [](Real a, Real b) { return a > b || a != a ? a : b; };

  Real largest = 0;
  task.each(n, n,
            [&](int i, int j) { largest = greater_or_nan(taxicab_norm(gradient(i, j)), largest); });
  largest = task.reduce(largest, greater_or_nan);

  bool spoiled = false;
  task.each(n, [&](int i) {
    Real condition = 0;
    for (int j = 0; j < n; ++j) condition += taxicab_norm(inverse(i, j));
    const Real slope = safe_modulus(gvalues(0, i));
    if (condition <= ill || !(slope > 0)) return;
    spoiled |= !(condition * slope * lost <= largest);
#pragma unroll 1
    for (int j = 0; j < n; ++j) {
      const Real width = safe_modulus(add(values(0, j), negate(values(0, i))));
      spoiled |= Table::is_unresolved(width, scales(0, i) + scales(0, j)) &&
                 slope > 3 * safe_modulus(gvalues(0, j));
    }
  });
  const bool failed = task.reduce(Real(spoiled), greater_or_nan) > 0;
  if (task.active && Group<Config::lanes>::rank() == 0) {
    static_cast<Real*>(task.arguments.outputs[0])[task.matrix] = failed ? not_a_number<Real>() : 1;
  }
  return failed;
}

}  // namespace xla_linalg
