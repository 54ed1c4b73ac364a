// cholesky of matrices of any size, a block to a matrix.
#pragma once

#include "../../block/cholesky.hpp"
#include "../block_kernel.hpp"
#include "../strict.hpp"

namespace xla_linalg {

template <class Config>
struct BlockCholesky : BlockKernel<Config, BlockCholesky<Config>> {
  using T = typename Config::T;
  using Shared = block::Cholesky<T, Config::width, Config::span>;

  static INLINE int compute(BlockTask<Config> task, Shared& cholesky) {
    const int n = task.arguments.columns;
    const auto input = task.template input<0>();
    const auto output = task.output(0, n, n), a = task.working_copy(output);
    const bool finite = task.load(
        a, [&](int i, int j) { return (Config::upper ? i <= j : i >= j) ? input(i, j) : T{}; });
    const int info =
        finite ? cholesky.template factor<Config::upper>(a, input, task.workspace) : n + 1;
    task.write_back(output, info != 0, a);
    if constexpr (Config::strict) {
      bool passed = true;
      Block::each(0, info ? 0 : n, [&](int k) {
        passed &= is_clear_of_zero(squared_modulus(a(k, k)), real_part(input(k, k)), n);
      });
      if (!Block::all(passed)) return n + 7;
    }
    return info;
  }
};

}  // namespace xla_linalg
