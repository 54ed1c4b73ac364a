// Bunch and Kaufman's factors of a matrix in global memory, and the solve with them.
#pragma once

#include "../in_memory/ldl.hpp"
#include "../stream.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// The first block chooses the pivots, and all share the rows of each update. The operands are the
// lower triangle, the pivots, room for 2 n entries, and a counter that is zero.
template <class Config>
struct LdlFactor : Kernel<Config, LdlFactor<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;
  static constexpr bool cooperates = true;

  static INLINE void compute(Task<Config> task, Shared&) {
    const View<T> a = task.input(0);
    T* const multipliers = task.operand(2).entries;
    const auto update = [&](int k) {
      int* const counter = task.template operand<int>(3).entries;
      task.wait_for_parts(counter, 2 * k + 1);
      const int warps = task.arguments.parts * block::warps();
#pragma unroll 1
      for (int i = k + 1 + task.part * block::warps() + Block::warp_index(); i < a.rows;
           i += warps) {
        T* const row = &a(i, 0);
        const T entry = row[k];
        stream<false, 32 / sizeof(T)>(
            k + 1 + warp::lane(), i + 1, 32,
            [&](int j) { return subtract_product(row[j], entry, multipliers[j]); },
            [&](int j, T x) { row[j] = j == i ? from_real<T>(real_part(x)) : x; });
      }
      task.wait_for_parts(counter, 2 * k + 2);
    };
    if (task.part == 0) {
      int* const pivots = task.template operand<int>(1).entries;
      Ldl<T, Block>{a, pivots, take<RealOf<T>>(task.workspace, a.rows)}.factor(multipliers, update);
    } else {
#pragma unroll 1
      for (int k = 0; k < a.rows; ++k) update(k);
    }
  }
};

// A block takes number 0 right-hand sides, in shared memory. The operands are the transposed
// factors, B, the pivots, X and the failure codes.
template <class Config>
struct LdlSolve : Kernel<Config, LdlSolve<Config>> {
  using T = typename Config::T;
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const View<T> a = task.input(0).transposed(), result = task.input(3);
    const auto b = task.input(1);
    const bool conjugated = task.input(0).conjugated;  // The whole system is then conjugated.
    const auto given = task.template input<int>(2);
    const int n = a.rows, first = task.part * task.number(0);
    const int columns = min(task.number(0), b.columns - first);
    int* const pivots = take<int>(task.workspace, n);
    const View<T> x{take<T>(task.workspace, (n | 1) * columns), n, columns, 1, n | 1};
    Block::each(0, n, [&](int k) { pivots[k] = given(0, k); });
    Block::transfer(
        n, columns, [&](int i, int j) { return conjugate_if(conjugated, b(i, first + j)); },
        [&](int i, int j, T entry) { x(i, j) = entry; });
    Block::sync();
    const int code = Ldl<T, Block>{a, pivots}.solve(x);
    task.report(4, code);
    Block::each_entry(columns, n, [&](int j, int i) {
      result(i, first + j) =
          choose(code == 0, conjugate_if(conjugated, x(i, j)), not_a_number<T>());
    });
  }
};

}  // namespace xla_linalg::grid
