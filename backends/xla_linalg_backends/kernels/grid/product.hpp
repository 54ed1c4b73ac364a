// C = A B or C -= A B, a block to a tile.
#pragma once

#include "task.hpp"
#include "tile.hpp"

namespace xla_linalg::grid {

// The operands are C, A and B. Number 0 says whether to subtract. Number 1 is then 1 or -1 if C is
// a lower or an upper triangle, whose zeros stay.
template <class Config>
struct Product : Kernel<Config, Product<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto c = task.operand(0);
    const int side = task.number(1);
    Tile<Config> tile(c, task.part);
    if (side > 0 && tile.top + Config::rows <= tile.left) return;
    if (side < 0 && tile.left + Config::columns <= tile.top) return;
    tile.multiply(task.operand(1), task.operand(2), task.workspace, [](auto&, int) {});
    if (task.number(0)) {
      tile.update(c, [&](int i, int j, T sum, T old) {
        return choose(side * (i - j) >= 0, add(old, negate(sum)), old);
      });
    }
    tile.store();
  }
};

}  // namespace xla_linalg::grid
