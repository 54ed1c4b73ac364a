// Divides a matrix by the sums of pairs of values. core/sum_quotients.py has the same rule.
#pragma once

#include "weights.hpp"

namespace xla_linalg {

// Every thread of the team must call this. An idle one touches no memory. Returns whether the
// matrix fails.
template <class Config, class Team>
INLINE bool divide_by_sums(const LaunchArguments<Config>& arguments, Team& team, Index matrix,
                           bool idle) {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Table = PairTable<Config>;
  const int n = idle ? 0 : arguments.columns;
  const auto numerators = input_matrix<typename Config::A>(arguments, 0, matrix);
  const auto values = input_matrix<typename Config::B>(arguments, 1, matrix);
  const auto scales = input_matrix<typename Config::C>(arguments, 2, matrix);
  const auto quotients = output_matrix<T>(arguments.outputs[0], matrix, n, n);
  const auto greater = [](Real a, Real b) { return Table::greater(a, b); };

  Real largest = 0, dropped = 0;
  for (int at = team.rank(); at < n * n; at += team.size()) {
    const int i = at / n, j = at % n;
    const Real sum = values(0, i) + values(0, j), amount = safe_modulus(numerators(i, j));
    const bool lost = Table::is_unresolved(fabs(sum), scales(0, i) + scales(0, j));
    quotients(i, j) = scale(numerators(i, j), lost ? Real(0) : 1 / sum);
    largest = greater(amount, largest);
    if (lost) dropped = greater(amount, dropped);
  }
  largest = team.reduce(largest, greater);
  const bool failed = team.reduce(dropped, greater) > largest * (16 * Table::eps);
  for (int at = team.rank(); failed && at < n * n; at += team.size()) {
    quotients(at / n, at % n) = not_a_number<T>();
  }
  return failed;
}

}  // namespace xla_linalg
