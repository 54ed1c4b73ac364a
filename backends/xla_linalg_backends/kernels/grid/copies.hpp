// The passes that begin and end a routine, a block to a strip of rows.
//
// A block that finds a fault leaves the severity of a `FailureCheck` in a place of its own. Every
// other kernel runs on a failed matrix as on any, and the last one turns the results to NaN.
#pragma once

#include "../thread_warp/pivots.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// Operand 0 gets operand 1, whose rows are taken in the order of operand 2 if there is one. Operand
// 3, if there is one, gets the severities. Numbers 0 to 2 say what is wanted below, on and above
// the diagonal, and number 3 is the order that failure codes count from. Operand 4, if the launch
// has one, gets each strip's sum of squares.
template <class Config>
struct Load : Kernel<Config, Load<Config>> {
  using T = typename Config::T;
  enum Wanted { zero, one, entry, nonzero_entry };

  struct Shared {
    BlockMaximum maximum;
    RealOf<T> sums[block::most_warps];
  };

  static INLINE void compute(Task<Config> task, Shared& shared) {
    const auto target = task.operand(0);
    const auto source = task.input(1);
    const auto order = task.template operand<int>(2), severities = task.template operand<int>(3);
    const int below = task.number(0), diagonal = task.number(1), above = task.number(2);
    const auto strip = Strip::of(task.part, target.rows);
    FiniteCheck<T> finite;
    RealOf<T> squares = 0;
    strip.transfer(
        target.columns,
        [&](int i, int j) {
          const int row = order.rows ? order(0, i) : i;
          const int wanted = row > j ? below : row == j ? diagonal : above;
          return wanted >= entry ? source(row, j) : from_real<T>(wanted);
        },
        [&](int i, int j, T x) { finite.add(x), squares += squared_modulus(x), target(i, j) = x; });
    if constexpr (Config::operands > 4) {
      squares = Block::sum(squares, shared.sums);
      if (Block::rank() == 0) task.template operand<RealOf<T>>(4)(0, task.part) = squares;
    }
    if (!severities.rows) return;
    FailureCheck check(task.number(3));
    check.require_finite(finite.passed());
    if (diagonal == nonzero_entry) {
      Block::each(strip.begin, strip.end, [&](int k) { check.require_nonzero(source(k, k), k); });
    }
    const int severity = shared.maximum.of(check.severity);
    if (Block::rank() == 0) severities(0, task.part) = severity;
  }
};

// Row i of P A is row `orders(0, i)` of A, and row 1 of `orders` is the inverse. The operands are
// these, LAPACK's pivots, and the severities. Each thread takes one row.
template <class Config>
struct Permutation : Kernel<Config, Permutation<Config>> {
  using Shared = BlockMaximum;

  static INLINE void compute(Task<Config> task, Shared& maximum) {
    const auto orders = task.template operand<int>(0);
    const auto pivots = task.template input<int>(1);
    const int n = orders.columns, i = Block::global_index(task.part);
    int* exchanges = take<int>(task.workspace, n);
    FailureCheck check(n);
    Block::each(0, n, [&](int k) { exchanges[k] = check.require_exchange(pivots(0, k), k); });
    const int severity = block_maximum(check.severity, maximum);
    if (Block::rank() == 0) task.template operand<int>(2)(0, task.part) = severity;
    if (i >= n) return;
    const int origin = origin_of(i, n, [&](int k) { return exchanges[k]; });
    orders(0, i) = origin, orders(1, origin) = i;
  }
};

// Makes operand 0 NaN if its matrix has failed. Otherwise it gets operand 1, if there is one, with
// its rows and columns in the orders of operands 2 and 3. The last two are the severities and the
// failure codes. Number 0 is the order that those count from.
template <class Config>
struct Finish : Kernel<Config, Finish<Config>> {
  using T = typename Config::T;
  using Shared = BlockMaximum;

  static INLINE void compute(Task<Config> task, Shared& maximum) {
    const auto target = task.operand(0), source = task.operand(1);
    const auto rows = task.template operand<int>(2), columns = task.template operand<int>(3);
    const int severity = row_maximum(task.template operand<int>(4), 0, maximum);
    task.report(5, FailureCheck(task.number(0)).code(severity));
    if (severity == 0 && !source.rows) return;
    Strip::of(task.part, target.rows)
        .transfer(
            target.columns,
            [&](int i, int j) {
              if (severity != 0) return not_a_number<T>();
              return source(rows.rows ? rows(0, i) : i, columns.rows ? columns(0, j) : j);
            },
            [&](int i, int j, T x) { target(i, j) = x; });
  }
};

}  // namespace xla_linalg::grid
