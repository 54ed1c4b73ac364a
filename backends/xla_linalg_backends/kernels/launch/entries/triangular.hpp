// Sylvester equations, roots and logarithms of Schur forms, for sizes that are known at run time.
#pragma once

#include "../../eig/triangular.hpp"
#include "../block_kernel.hpp"

namespace xla_linalg {

// A group's memory holds a copy of each matrix, and if `Config::needs_two` a second one like the
// last. cuda/specs/eig.py has the same layout.
template <class Config>
struct Triangular : GroupKernel<Config, Triangular<Config>> {
  using T = typename Config::T;
  using Threads = GroupInBlock<Config::lanes>;
  using Routines = eig::Triangular<T, Threads>;
  using Task = GroupTask<Config>;

  struct Shared {};

  static INLINE int compute(Task task, Shared&) {
    const int m = task.arguments.rows, n = task.arguments.columns;
    task.workspace += Threads::index() * int(task.arguments.shared_per_matrix);
    const NarrowView<T> y = copied<Config::inputs == 1 ? 0 : 2>(task, m, n);
    const NarrowView<T> second = Config::needs_two ? new_matrix(task, m, n) : y;
    bool failed;
    if constexpr (Config::inputs > 1) {
      const NarrowView<T> r = copied<0>(task, m, m), s = copied<1>(task, n, n);
      T d{};
      if constexpr (Config::needs_two) d = task.template input<3>()(0, 0);
      failed = Routines::template sylvester<Config::needs_two != 0>(m, n, r, s, y, second, d);
      task.store(task.output(0, m, n), failed, y);
    } else {
      if constexpr (Config::needs_two) {
        failed = Routines::logarithm(n, y, second, true);
      } else {
        failed = Routines::root(n, y);
      }
      task.store(task.output(0, n, n), failed,
                 [&](int i, int j) { return choose(i <= j, second(min(i, j), j), T{}); });
    }
    return failed;
  }

  static INLINE NarrowView<T> new_matrix(Task& task, int rows, int columns) {
    return {task.template allocate<T>(rows * (columns | 1)), rows, columns, columns | 1, 1};
  }

  // Ends with a barrier.
  template <int Input>
  static INLINE NarrowView<T> copied(Task& task, int rows, int columns) {
    const NarrowView<T> x = new_matrix(task, rows, columns);
    Threads::transfer(rows, columns, task.template input<Input>(),
                      [&](int i, int j, T entry) { x(i, j) = entry; });
    Threads::sync();
    return x;
  }
};

}  // namespace xla_linalg
