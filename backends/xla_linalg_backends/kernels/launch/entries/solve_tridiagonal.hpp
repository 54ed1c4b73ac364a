// solve_tridiagonal, for an order that is known at run time.
#pragma once

#include "../../in_memory/cyclic_reduction.hpp"
#include "../block_kernel.hpp"

namespace xla_linalg {

// Each right-hand side is reduced with a copy of the matrix of its own.
template <class Config>
struct SolveTridiagonal : BlockKernel<Config, SolveTridiagonal<Config>, Tasks::matrices_and_columns,
                                      GroupTask<Config>> {
  using T = typename Config::T;
  using Threads = GroupInBlock<Config::lanes>;
  static constexpr int resident_warps = sizeof(T) == 16 ? 8 : 16;  // A thread holds four equations.

  struct Shared {};

  static INLINE int compute(GroupTask<Config> task, Shared&) {
    const int n = task.arguments.columns;
    task.workspace += Threads::index() * int(task.arguments.shared_per_matrix);
    const auto diagonal = task.template input<0>();
    const auto below = task.template input<1>();
    const auto above = task.template input<2>();
    const Bands<T, decltype(diagonal), decltype(below), decltype(above)> bands{n, diagonal, below,
                                                                               above};
    const auto b = task.template input<3>();
    const auto x = task.output(0, n, int(task.arguments.nrhs));
    const bool has_sides = task.nrhs > 0;  // Without any, the matrix may still fail.
    int code = 0;
#pragma unroll 1
    for (int c = 0; c < max(task.nrhs, 1); ++c) {
      const int j = int(task.first_column) + c;
      const auto side = [&](int i) {
        T entry{};
        if (has_sides) entry = b(i, j);
        return entry;
      };
      CyclicReduction<T, Threads> solver((n + 1) / 2, task.workspace);
      solver.load(bands, side, 0);
      solver.solve();
      code = solver.check.template code<Threads>(bands);
      Threads::each(0, task.writes && has_sides ? n : 0, [&](int i) {
        x(i, j) = choose(code == 0, solver.solution(i), not_a_number<T>());
      });
      Threads::sync();
    }
    return code;
  }
};

}  // namespace xla_linalg
