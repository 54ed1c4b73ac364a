// C = A B or C = D - A B, a block to a tile.
#pragma once

#include "task.hpp"
#include "tile.hpp"
#include "warp_sums.hpp"

namespace xla_linalg::grid {

// The operands are C, A, B, and D if that is not C. Number 0 says whether to subtract. Number 1 is
// then 1 or -1 if only the lower or the upper triangle is wanted. The rest of C gets the entries of
// D, in squares of order number 2 along the diagonal.
//
// If `Config::in_runs`, a block sums only number 3 terms. Further matrices like C then lie below
// it, one for each such run of terms.
template <class Config>
struct Product : Kernel<Config, Product<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    auto c = task.operand(0), a = task.operand(1), b = task.operand(2);
    const int side = task.number(1), terms = task.number(3);
    if constexpr (Config::in_runs) {
      const int run = task.part / Tile<Config>::count(c);
      task.part -= run * Tile<Config>::count(c), c.entries = &c(run * c.rows, 0);
      a = a.from(0, run * terms), b = b.from(run * terms, 0);
      a.columns = b.rows = min(a.columns, terms);
    }
    Tile<Config> tile(c, task.part);
    if (side != 0 && side * (tile.top / task.number(2) - tile.left / task.number(2)) < 0) return;
    tile.multiply(a, b, task.workspace, [](auto&, int) {});
    if (task.number(0)) {
      tile.update(task.operand(Config::operands == 4 ? 3 : 0), [&](int i, int j, T sum, T old) {
        return choose(side * (i - j) >= 0, add(old, negate(sum)), old);
      });
    }
    tile.store();
  }
};

// Operand 0 gets the sum of the matrices that lie one below another in operand 1.
template <class Config>
struct SumOfRuns : Kernel<Config, SumOfRuns<Config>> {
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto c = task.operand(0), runs = task.operand(1);
    const int i = Block::global_index(task.part) / c.columns;
    const int j = Block::global_index(task.part) % c.columns;
    if (i < c.rows) c(i, j) = sum_of(&runs(i, j), runs.rows / c.rows, c.rows * runs.down);
  }
};

}  // namespace xla_linalg::grid
