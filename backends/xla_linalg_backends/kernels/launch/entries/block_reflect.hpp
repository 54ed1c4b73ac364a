// ormqr and orgqr of any size, a block to a run of columns.
#pragma once

#include "../../block/reflection.hpp"
#include "../reflected.hpp"

namespace xla_linalg {

template <class Config>
struct BlockReflect {
  using T = typename Config::T;
  using Arguments = LaunchArguments<Config>;
  using Operand = Reflected<Config>;
  static constexpr int width = Config::width;
  using Shared = block::Reflection<T, width>;

  static INLINE void run(const Arguments& arguments, Shared& reflection, char* dynamic_shared,
                         Index task) {
    const SideRun run(arguments, task, 1);
    const int m = arguments.rows, count = arguments.reflectors, nrhs = run.end - run.begin;
    const auto packed = input_matrix<typename Config::A>(arguments, 0, run.share);
    const auto taus = input_matrix<typename Config::B>(arguments, 1, run.share);
    const auto source = Operand::source(arguments, run.share);
    const block::Workspace<T, Config::resident> work(
        Operand::template result<int>(arguments, run.share).from(0, run.begin), m, nrhs,
        dynamic_shared);
    const auto result = work.matrix;
    Block::transfer(
        m, nrhs, [&](int i, int j) { return source(i, run.begin + j); },
        [&](int i, int j, T value) { result(i, j) = value; });

    block::Panel<T, width> panel(work.rest);
    bool finite = true;
    const int panels = ceil_div(count, width);
    for (int step = 0; step < panels; ++step) {
      const int k = width * (Operand::adjoint ? step : panels - 1 - step), own = block::thread();
      const T tau = own < min(width, count - k) ? taus(0, k + own) : T{};
      finite &= panel.load(m - k, count - k, [&](int i, int j) {
        return i > j ? conjugate_if(Operand::conjugated, packed(k + i, k + j))
                     : choose(i == j, T{1}, T{});
      });
      finite &= is_zero(scale(tau, 0));
      if (own < width)
        reflection.taus[own] = {conjugate_if(Operand::adjoint != Operand::conjugated, tau)};
      block::sync();
      // The identity's columns before k have only zeros where these reflectors act.
      const int skipped = Operand::identity ? min(nrhs, max(0, k - int(run.begin))) : 0;
      reflection.template apply<Operand::adjoint, Config::span>(panel, result.from(k, skipped),
                                                                nrhs - skipped);
      block::sync();
    }
    const bool failed = block::any(!finite);
    if (run.begin == 0)
      block::write_info(arguments.info, run.share, failed ? arguments.columns + 1 : 0);
    work.finish(failed);
  }
};

}  // namespace xla_linalg
