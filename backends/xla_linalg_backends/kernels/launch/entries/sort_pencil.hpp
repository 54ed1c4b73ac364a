// Copies a pencil from its lower triangles to whole matrices. A graded one is sorted, and the last
// output gets the rows' positions: see core/ops/spectral/generalized.py.
#pragma once

#include "../../block/spectral/workspace.hpp"
#include "../../spectral/grading.hpp"
#include "../../spectral/sorting.hpp"

namespace xla_linalg {

template <class Config>
struct SortPencil {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Workspace = block::SpectralWorkspace<Config>;
  using Threads = typename Workspace::Threads;
  using Arguments = SpectralArguments<Config>;
  using Shared = typename Workspace::Shared;

  static INLINE void run(const Arguments& arguments, Shared& shared, char* dynamic_shared,
                         Index task) {
    const int n = arguments.columns;
    Workspace workspace(arguments, shared, dynamic_shared, task);
    const auto a = input_matrix<typename Config::A>(arguments, 0, workspace.matrix);
    const auto b = input_matrix<typename Config::B>(arguments, 1, workspace.matrix);
    Real* units = workspace.template new_vector<Real>(n);
    Real* keys = workspace.template new_vector<Real>(n);
    int* order = workspace.template new_vector<int>(n);

    const auto whole = [&](int i, int j) { return hermitian_entry(a, i, j); };
    const bool graded = find_pencil_scales<Threads>(whole, b, units, keys, n);
    Threads::each(0, n, [&](int i) { order[i] = i; });
    Threads::sync();
    if (Threads::any_thread_in_lockstep(graded))
      argsort<Threads>([&](int k) { return keys[k]; }, order, n);
    if (!workspace.writes) return;

    const auto whole_a = output_matrix<T>(arguments.outputs[0], workspace.matrix, n, n);
    const auto whole_b = output_matrix<T>(arguments.outputs[1], workspace.matrix, n, n);
    Threads::each_entry(n, n, [&](int j, int i) {
      const T of_a = hermitian_entry(a, order[i], order[j]);
      const T of_b = hermitian_entry(b, order[i], order[j]);
      whole_a(i, j) = of_a, whole_b(i, j) = of_b;
    });
    const auto positions = output_matrix<int>(arguments.outputs[2], workspace.matrix, 1, n);
    Threads::each(0, n, [&](int k) { positions(0, order[k]) = k; });
  }
};

}  // namespace xla_linalg
