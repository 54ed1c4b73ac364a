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
  using Solver = CyclicReduction<T, Threads>;
  static constexpr int resident_warps = sizeof(T) == 16 ? 8 : 16;  // A thread holds four equations.

  struct Shared {};

  static INLINE int compute(GroupTask<Config> task, Shared&) {
    const int n = task.arguments.columns;
    task.workspace += Threads::index() * int(task.arguments.shared_per_matrix);
    const Solver solver{n, reinterpret_cast<typename Solver::Equation*>(task.workspace)};
    const auto band = [](auto input) { return [=](int i) { return input(0, i); }; };
    const auto b = task.template input<3>();
    const auto x = task.output(0, n, int(task.arguments.nrhs));
    const bool has_sides = task.nrhs > 0;  // Without any, the matrix may still fail.
    int code = 0;
#pragma unroll 1
    for (int c = 0; c < max(task.nrhs, 1); ++c) {
      const int j = int(task.first_column) + c;
      code = solver.solve(band(task.template input<1>()), band(task.template input<0>()),
                          band(task.template input<2>()), [&](int i) {
                            T entry{};
                            if (has_sides) entry = b(i, j);
                            return entry;
                          });
      Threads::each(0, task.writes && has_sides ? n : 0, [&](int i) {
        x(i, j) = choose(code == 0, solver.solution(i), not_a_number<T>());
      });
      Threads::sync();
    }
    return code;
  }
};

}  // namespace xla_linalg
