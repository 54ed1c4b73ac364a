// cholesky.
#pragma once

#include "../../thread_warp/cholesky.hpp"
#include "../strict.hpp"

namespace xla_linalg {

template <class Config>
struct CholeskyFactor : WarpKernel<Config, CholeskyFactor<Config>> {
  using Shared = SquareTile<Config>;

  static INLINE void compute(const WarpTask<Config>& task, Shared& a) {
    task.load(a);
    const auto factor = cholesky<Config::upper>(task[a]);
    task.report(factor.info);
    report_unless(task, Strict<Config>::is_definite(task[a], factor.matrix));
    task.store(0, a, factor.matrix);
  }
};

}  // namespace xla_linalg
