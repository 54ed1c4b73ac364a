// Copies a matrix to Fortran order for cuSOLVER, and screens it on the way. A block to a range of
// columns.
#pragma once

#include "../../scalar/division.hpp"
#include "../../thread_warp/pivots.hpp"
#include "../block_kernel.hpp"

namespace xla_linalg {

// It reads the parts that `Config::below`, `diagonal` and `above` name, and writes zero for the
// rest and for NaN and inf. Its outputs are, for each column: the `FailureCheck`'s severity; the
// copy; the power of two that the column was scaled by if `Config::scales`; and an entry of input
// 1, which holds row exchanges or the taus of so many columns.
template <class Config>
struct Stage : BlockKernel<Config, Stage<Config>, Tasks::matrices_and_columns> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Shared = BlockMaximum;

  static INLINE int compute(BlockTask<Config> task, Shared& maximum) {
    for (int j = 0; j < task.nrhs; ++j) copy_column(task, maximum, task.first_column + j);
    return 0;
  }

  static INLINE void copy_column(const BlockTask<Config>& task, Shared& maximum, int j) {
    const int m = task.arguments.rows, n = task.arguments.columns,
              count = task.arguments.reflectors;
    const auto a = task.template input<0>();
    const bool used = Config::inputs == 1 || j < count;
    const auto entry = [&](int i, int) {
      const bool read = i > j ? Config::below : i == j ? Config::diagonal : Config::above;
      return used && read ? a(i, j) : T{};
    };
    Real factor = 1;
    if constexpr (Config::scales) {
      int bits = 0;
      Block::transfer(m, 1, entry, [&](int, int, T x) { bits = max(bits, exponent_bits(x)); });
      factor = Scaling<Real>(maximum.of(bits)).factor;
      Block::sync();
    }
    FailureCheck check(n);
    const auto screened = [&](T x) {
      check.require_finite(is_zero(scale(x, 0)));
      return choose(is_zero(scale(x, 0)), x, T{});
    };
    Block::transfer(m, 1, entry, [&](int i, int, T x) {
      task.output(1, n, m)(j, i) = scale(screened(x), factor);
      if (Config::divides && i == j) check.require_nonzero(x, j);
    });
    if constexpr (Config::inputs == 2) {
      if (used && Block::rank() == 0) {
        auto value = task.template input<1>()(0, j);
        if constexpr (Config::divides) value = check.require_exchange(value, j) + 1;
        if constexpr (!Config::divides) value = screened(value);
        task.template output<decltype(value)>(3, 1, count)(0, j) = value;
      }
    }
    const int severity = maximum.of(check.severity);
    if (Block::rank() == 0) {
      task.template output<int>(0, 1, n)(0, j) = severity;
      task.template output<Real>(2, 1, n)(0, j) = factor;
    }
    Block::sync();
  }
};

}  // namespace xla_linalg
