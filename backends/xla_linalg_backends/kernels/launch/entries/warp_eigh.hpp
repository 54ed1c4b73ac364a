// eigh and eigvalsh in registers.
#pragma once

#include "../../thread_warp/eigh.hpp"
#include "../warp_kernel.hpp"

namespace xla_linalg {

template <class Config>
struct WarpEigh : WarpKernel<Config, WarpEigh<Config>> {
  using T = typename Config::T;
  using Threads = Group<Config::lanes>;
  static constexpr int n = Config::n;

  union Shared {
    SquareTile<Config> matrix;
    SharedTile<Config, 1, n, RealOf<T>> values;
    EighWorkspace<T, n, Threads, Config::vectors> workspace;
  };

  static INLINE void compute(const WarpTask<Config>& task, Shared& shared) {
    task.load(shared.matrix);
    Fragment<T, n, n, Threads> a;
    a.fill([&](int i, int j) { return hermitian_entry(task[shared.matrix], i, j); });
    const auto [values, vectors, info] = eigh(a, shared.workspace, task.active());
    task.report(info);
    task.store(0, shared.values, values, info);
    if constexpr (Config::vectors) task.store(1, shared.matrix, vectors, info);
  }
};

}  // namespace xla_linalg
