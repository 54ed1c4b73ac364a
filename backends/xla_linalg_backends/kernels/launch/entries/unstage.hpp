// Copies a result of cuSOLVER to C order, or gives NaN if its matrix failed. A block to a range of
// columns.
#pragma once

#include "../../thread_warp/pivots.hpp"
#include "../block_kernel.hpp"

namespace xla_linalg {

// Input 0 is the transposed result, and input 1 the severities from stage.hpp. Input 2 holds the
// columns' factors if `Config::scales`, and potrf's info if `Config::cholesky`.
template <class Config>
struct Unstage : BlockKernel<Config, Unstage<Config>, Tasks::matrices_and_columns> {
  using T = typename Config::T;
  using Shared = BlockMaximum;

  static INLINE int compute(BlockTask<Config> task, Shared& maximum) {
    const auto result = task.template input<0>();
    FailureCheck check(task.arguments.reflectors);
    Block::each(0, check.n, [&](int j) {
      check.severity = max(check.severity, task.template input<1>()(0, j));
      if constexpr (Config::cholesky) {
        // Some versions of potrf let through a pivot that is zero or has become NaN.
        check.require(real_part(result(j, j)) > 0 && task.template input<2>()(0, 0) != j + 1, j);
      }
    });
    const int info = check.code(maximum.of(check.severity));
    // The output may have more columns than a narrow view can count.
    const Index m = task.arguments.rows, nrhs = task.arguments.nrhs, first = task.first_column;
    T* output = static_cast<T*>(task.arguments.outputs[0]) + task.matrix * m * nrhs + first;
    const auto entry = [&](int i, int own) {
      const Index j = first + own;
      T value = result(j, i);
      if constexpr (Config::scales) {
        const auto factor = task.template input<2>()(0, j);
        if (i <= j) value = map_parts(value, [=](RealOf<T> part) { return part / factor; });
      }
      const bool kept = i > j ? Config::below : i == j || Config::above;
      return choose(info == 0, choose(kept, value, T{}), not_a_number<T>());
    };
    Block::transfer(m, task.nrhs, entry, [&](int i, int j, T x) { output[i * nrhs + j] = x; });
    return info;
  }
};

}  // namespace xla_linalg
