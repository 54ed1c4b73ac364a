// svd, svdvals and pinv in registers. A wide matrix is worked on as its transpose.
#pragma once

#include "../../thread_warp/svd.hpp"
#include "../warp_kernel.hpp"

namespace xla_linalg {

template <class Config>
struct WarpSvd : WarpKernel<Config, WarpSvd<Config>, Tasks::matrices, SpectralArguments<Config>> {
  using T = typename Config::T;
  using Threads = Group<Config::lanes>;
  static constexpr bool wide = Config::m < Config::n;
  static constexpr int m = wide ? Config::n : Config::m, n = wide ? Config::m : Config::n;
  // One thread then needs all of its registers for the matrix and its vectors.
  static constexpr bool avoids_spills =
      Config::lanes == 1 && Config::vectors && sizeof(T) * m * n > 256;

  union Shared {
    SharedTile<Config, Config::m, Config::n> input;
    SharedTile<Config, 1, n, RealOf<T>> values;
    SharedTile<Config, Config::m, Config::complete ? Config::m : n> u;
    SharedTile<Config, Config::complete ? Config::n : n, Config::n> vh;
    SharedTile<Config, Config::n, Config::m> inverse;
    SvdWorkspace<T, m, n, Threads> workspace;
  };

  static INLINE void compute(const WarpTask<Config, SpectralArguments<Config>>& task,
                             Shared& shared) {
    task.load(shared.input);
    Fragment<T, m, n, Threads> a;
    a.fill([&](int i, int j) { return task[shared.input](wide ? j : i, wide ? i : j); });
    if constexpr (Config::inverts) {
      const auto [inverse, info] = pinv(a, task.arguments.tolerance, Config::n);
      task.report(info);
      if constexpr (wide) task.store(0, shared.inverse, transposed(inverse), info);
      if constexpr (!wide) task.store(0, shared.inverse, inverse, info);
    } else {
      const auto [u, values, vh, info] =
          svd<Config::vectors>(a, shared.workspace, task.active(), Config::n);
      task.report(info);
      task.store(Config::vectors, shared.values, values, info);
      if constexpr (Config::vectors && wide) {
        task.store(0, shared.u, transposed(vh), info);
        task.store(2, shared.vh, transposed(u), info);
      } else if constexpr (Config::vectors) {
        task.store(0, shared.u, u, info);
        task.store(2, shared.vh, vh, info);
      }
    }
  }
};

}  // namespace xla_linalg
