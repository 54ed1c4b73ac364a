// Copies a pencil from its lower triangles to whole matrices. A graded one is sorted, and the last
// output gets the rows' positions: see core/ops/spectral/generalized.py.
#pragma once

#include "../../spectral/grading.hpp"
#include "../../spectral/sorting.hpp"
#include "../block_kernel.hpp"

namespace xla_linalg {

template <class Config>
struct SortPencil : GroupKernel<Config, SortPencil<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Threads = GroupInBlock<Config::lanes>;

  struct Shared {};

  static INLINE int compute(GroupTask<Config> task, Shared&) {
    const int n = task.arguments.columns;
    const auto a = task.template input<0>();
    const auto b = task.template input<1>();
    task.workspace += Threads::index() * int(task.arguments.shared_per_matrix);
    Real* units = task.template allocate<Real>(n);
    Real* keys = task.template allocate<Real>(n);
    int* order = task.template allocate<int>(n);

    const auto whole = [&](int i, int j) { return hermitian_entry(a, i, j); };
    const bool graded = find_pencil_scales<Threads>(whole, b, units, keys, n);
    Threads::each(0, n, [&](int i) { order[i] = i; });
    Threads::sync();
    if (Threads::any_thread_in_lockstep(graded))
      argsort<Threads>([&](int k) { return keys[k]; }, order, n);
    if (!task.writes) return 0;

    const auto whole_a = task.output(0, n, n), whole_b = task.output(1, n, n);
    Threads::each_entry(n, n, [&](int j, int i) {
      const T of_a = hermitian_entry(a, order[i], order[j]);
      const T of_b = hermitian_entry(b, order[i], order[j]);
      whole_a(i, j) = of_a, whole_b(i, j) = of_b;
    });
    const auto positions = task.template output<int>(2, 1, n);
    Threads::each(0, n, [&](int k) { positions(0, order[k]) = k; });
    return 0;
  }
};

}  // namespace xla_linalg
