// A team's eigh or eigvalsh of a graded matrix, from the launch's input to its outputs.
#pragma once

#include "../../thread_warp/spectral/normalization.hpp"
#include "../../launch/batch.hpp"
#include "../../thread_warp/graded/jacobi.hpp"
#include "graded_sorting.hpp"

namespace xla_linalg {

template <class Config, class Threads>
struct GradedBlockSolver {
  using T = typename Config::T;
  using Real = RealOf<T>;

  View<T> a, vectors;            // n x n. The vectors may lie in their output.
  JacobiRotation<T>* rotations;  // n / 2 + 1
  Real* keys;                    // n
  int* order;                    // n

  // Collective, and starts with a barrier. A team that is not active keeps the others company, with
  // a matrix of zeros, and touches no global memory.
  INLINE void solve(const LaunchArguments<Config>& arguments, Index matrix, bool active) const {
    const int n = a.columns;
    const View<T> v = vectors.first_rows(Config::vectors && active ? n : 0);
    const auto input = input_matrix<typename Config::A>(arguments, 0, matrix);
    const auto entry = [&](int i, int j) { return active ? hermitian_entry(input, i, j) : T{}; };
    Threads::sync();
    const Real largest = find_row_scales<Threads>(entry, keys, n);
    const Real factor = Jacobi<T, Threads>::factor_for(largest);
    sort_indices<Threads>(keys, order, n);
    Threads::each_entry(n, n, [&](int i, int j) {
      a(i, j) = scale(entry(order[n - 1 - i], order[n - 1 - j]), factor);
      if (i < v.rows) v(i, j) = i == order[n - 1 - j] ? T{1} : T{};
    });
    Threads::sync();

    const bool own = Jacobi<T, Threads>{a, v, rotations}.run(largest * factor);
    const bool converged = !Threads::any(!own);
    const int code = Normalization<T>{true, factor}.code(converged, n);
    Threads::each(0, n, [&](int k) { keys[k] = real_part(a(k, k)); });
    Threads::sync();
    Threads::each_entry(v.rows, n, [&](int i, int j) { a(i, j) = v(i, j); });
    sort_indices<Threads>(keys, order, n);
    if (active) write(arguments, matrix, code, factor);
  }

  INLINE void write(const LaunchArguments<Config>& arguments, Index matrix, int code,
                    Real factor) const {
    const int n = a.columns;
    const auto values = output_matrix<Real>(arguments.outputs[0], matrix, 1, n);
    Threads::each(0, n, [&](int k) {
      values(0, k) = code ? not_a_number<Real>() : keys[order[k]] / factor + 0;
    });
    if constexpr (Config::vectors) {
      const auto target = output_matrix<T>(arguments.outputs[1], matrix, n, n);
      Threads::each_entry(
          n, n, [&](int k, int i) { target(i, k) = code ? not_a_number<T>() : a(i, order[k]); });
    }
    if (arguments.info != nullptr && Threads::rank() == 0) arguments.info[matrix] = code;
  }
};

}  // namespace xla_linalg
