// Cholesky factorisation of a square of up to `Config::order` on the diagonal, a block to a matrix.
#pragma once

#include "../block/cholesky.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// The operands are the square, that of the input, and a place for the severity. Number 0 is the
// order of the whole matrix, and number 1 the square's first row in it.
template <class Config>
struct CholeskySquare : Kernel<Config, CholeskySquare<Config>> {
  using T = typename Config::T;
  using Shared = block::Cholesky<T, Config::width, 1>;

  static INLINE void compute(Task<Config> task, Shared& cholesky) {
    const auto square = task.operand(0);
    const auto a = task.template allocate<Config::order>(square.rows, square.rows);
    copy_to_shared<Config::order>(square, a);
    const int info = cholesky.template factor<Config::upper>(a, task.input(1), task.workspace);
    each_entry<Config::order>(a.rows, a.rows, [&](int i, int j) { square(i, j) = a(i, j); });
    FailureCheck check(task.number(0));
    check.require(info == 0, task.number(1) + info - 1);
    if (Block::rank() == 0) task.template operand<int>(2)(0, 0) = check.severity;
  }
};

}  // namespace xla_linalg::grid
