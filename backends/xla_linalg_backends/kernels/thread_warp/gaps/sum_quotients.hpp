// Divides a matrix by the sums of pairs of values. core/ops/polar.py has the same rule.
#pragma once

#include "weights.hpp"

namespace xla_linalg {

// Returns whether the matrix fails.
template <class Config>
INLINE bool divide_by_sums(const GapTask<Config>& task) {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Table = PairTable<Config>;
  const int n = task.arguments.columns;
  const auto numerators = task.template input<0>();
  const auto values = task.template input<1>();
  const auto scales = task.template input<2>();
  const auto quotients = output_matrix<T>(task.arguments.outputs[0], task.matrix, n, n);
  const auto greater = [](Real a, Real b) { return Table::greater(a, b); };

  Real largest = 0, dropped = 0;
  task.each(n, n, [&](int i, int j) {
    const Real sum = values(0, i) + values(0, j), amount = safe_modulus(numerators(i, j));
    const bool lost = Table::is_unresolved(fabs(sum), scales(0, i) + scales(0, j));
    quotients(i, j) = scale(numerators(i, j), lost ? Real(0) : 1 / sum);
    largest = greater(amount, largest);
    if (lost) dropped = greater(amount, dropped);
  });
  largest = task.reduce(largest, greater);
  const bool failed = task.reduce(dropped, greater) > largest * (16 * Table::eps);
  if (failed) task.each(n, n, [&](int i, int j) { quotients(i, j) = not_a_number<T>(); });
  return failed;
}

}  // namespace xla_linalg
