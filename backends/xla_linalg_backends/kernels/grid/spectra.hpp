// The passes that end eigh and the SVD.
#pragma once

#include "../block/spectral/bisection.hpp"
#include "scales.hpp"

namespace xla_linalg::grid {

// Operand 0 gets the values of the band, operand 1. The others are the notes and the failure codes,
// which count from number 0. A value has number 1 lanes.
template <class Config>
struct Bisect : Kernel<Config, Bisect<Config>> {
  using Real = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto values = task.operand(0), band = task.operand(1);
    const auto normalization =
        Normalization<Real>::for_exponent(task.template operand<int>(2)(0, largest_bits));
    const int n = values.columns, lanes = task.number(1), thread = Block::global_index(task.part);
    auto* rows = take<block::Row<Real>>(task.workspace, n);
    Block::each(0, n, [&](int i) { rows[i] = {band(0, 2 * i), band(0, 2 * i + 1)}; });
    Block::sync();
    task.report(3, normalization.code(true, task.number(0)));
    if ((thread & -32) >= n * lanes) return;
    const int k = min(thread / lanes, n - 1);
    const block::Multisection<Real> search{lanes};
    const Real value = Config::hermitian ? block::eigenvalue(rows, n, k, search)
                                         : block::singular_value(rows, n, k, search);
    if (thread != k * lanes) return;
    values(0, k) = normalization.finite ? value / normalization.factor : not_a_number<Real>();
  }
};

// Operand 0 gets the real columns of operand 1 in the order of operand 2, and the identity beyond.
template <class Config>
struct Embed : Kernel<Config, Embed<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto target = task.operand(0);
    const auto source = task.template operand<RealOf<T>>(1);
    const auto order = task.template operand<int>(2);
    const auto load = [&](int i, int j) {
      return from_real<T>(max(i, j) < source.rows ? source(i, order(0, j)) : i == j);
    };
    Strip::of(task.part, target.rows).transfer(target.columns, load, [&](int i, int j, T x) {
      target(i, j) = x;
    });
  }
};

}  // namespace xla_linalg::grid
