// lu_factor of matrices of any shape, a block to a matrix.
#pragma once

#include "../../block/lu.hpp"
#include "../block_kernel.hpp"
#include "../strict.hpp"

namespace xla_linalg {

// With a second input, the outputs hold another routine's factors. They stay, unless that input
// marks their matrix or a pivot is doubtful.
template <class Config>
struct BlockLu : BlockKernel<Config, BlockLu<Config>> {
  using T = typename Config::T;

  struct Shared : block::Lu<T, Config::width, Config::span, Config::in_registers> {
    RealOf<T> sums[block::most_warps];
  };

  static INLINE int compute(BlockTask<Config> task, Shared& lu) {
    const int m = task.arguments.rows, n = task.arguments.columns, steps = min(m, n);
    const auto output = task.output(0, m, n), a = task.working_copy(output);
    int* pivots = &task.template output<int>(1, 1, steps)(0, 0);
    bool given = false;
    if constexpr (Config::inputs == 2) given = task.template input<1>()(0, 0) == 0;
    const bool finite = given || task.load(a, task.template input<0>());
    int code = finite ? 0 : n + 1;
    if (!finite) {
      Block::each(0, steps, [&](int k) { pivots[k] = k + 1; });
    } else {
      if (!given) lu.factor(a, pivots, task.workspace);
      forget_memory();  // It stops the compiler from keeping the input's address in registers.
      const auto original = task.template input<0>();
      const auto factors = given ? output : a;
      if (steps <= block::most_checked_pivots &&
          block::has_doubtful_pivot(original, factors, pivots)) {
        task.load(factors, original);
        block::factor_with_rounded_products(factors, pivots, lu.search);
      }
      if constexpr (Config::strict) {
        RealOf<T> squares = 0;
        Block::transfer(m, n, original, [&](int, int, T x) { squares += squared_modulus(x); });
        if (!has_pivots<T>(factors, squares, lu.sums)) code = n + 7;
      }
    }
    if (!given) task.write_back(output, !finite, a);
    return code;
  }
};

}  // namespace xla_linalg
