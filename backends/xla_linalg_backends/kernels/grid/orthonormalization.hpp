// Makes columns that are orthonormal to some roundings so to one, by a step of Gram and Schmidt.
//
// To first order that subtracts V E from V, where E is the lower triangle of V^H V - I with half of
// its diagonal. It gains only if the products are summed in a wider type.
#pragma once

#include "task.hpp"
#include "tile.hpp"

namespace xla_linalg::grid {

// The operands are E, V^H and V in the first launch, and the result, V and E in the second. E has
// zeros above its diagonal only in squares of order number 0, and the rest is never read.
template <class Config>
struct Orthonormalization : Kernel<Config, Orthonormalization<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const auto a = task.operand(1), b = task.operand(2);
    Tile<Config> tile(task.operand(0), task.part);
    const int first = tile.left & -task.number(0);
    if constexpr (Config::a_by_rows) {
      tile.multiply(a.from(0, first), b.from(first, 0), task.workspace, [](auto&, int) {});
      tile.update(a, [](int, int, T sum, T old) { return add(old, negate(sum)); });
    } else {
      if (tile.top < first) return;
      tile.multiply(a, b, task.workspace, [](auto&, int) {});
      tile.update(b, [](int i, int j, T sum, T) {
        return choose(i > j, sum, from_real<T>(i == j ? (real_part(sum) - 1) / 2 : 0));
      });
    }
    tile.store();
  }
};

}  // namespace xla_linalg::grid
