// matrix_exp in registers.
#pragma once

#include "../../thread_warp/exponential.hpp"
#include "../warp_kernel.hpp"

namespace xla_linalg {

template <class Config>
struct Exponential : WarpKernel<Config, Exponential<Config>> {
  using Shared = SquareTile<Config>;

  static INLINE void compute(const WarpTask<Config>& task, Shared& a) {
    task.load(a);
    task.report(matrix_exp(task[a], task.active()));
    task.store(0, a);
  }
};

}  // namespace xla_linalg
