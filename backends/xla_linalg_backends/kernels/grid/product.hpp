// C = A B or C = D - A B, a block to a tile.
#pragma once

#include "task.hpp"
#include "tile.hpp"

namespace xla_linalg::grid {

// The operands are C, A, B, and D if that is not C. Number 0 says whether to subtract. Number 1 is
// then 1 or -1 if only the lower or the upper triangle is wanted. The rest of C gets the entries of
// D, in squares of order number 2 along the diagonal.
template <class Config>
struct Product : Kernel<Config, Product<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto c = task.operand(0);
    const int side = task.number(1);
    Tile<Config> tile(c, task.part);
    if (side != 0 && side * (tile.top / task.number(2) - tile.left / task.number(2)) < 0) return;
    tile.multiply(task.operand(1), task.operand(2), task.workspace, [](auto&, int) {});
    if (task.number(0)) {
      tile.update(task.operand(Config::operands == 4 ? 3 : 0), [&](int i, int j, T sum, T old) {
        return choose(side * (i - j) >= 0, add(old, negate(sum)), old);
      });
    }
    tile.store();
  }
};

}  // namespace xla_linalg::grid
