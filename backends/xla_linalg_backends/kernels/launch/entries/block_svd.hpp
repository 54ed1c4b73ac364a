// svd and svdvals, and pinv and lstsq with them, for matrices in shared or global memory.
#pragma once

#include "../../block/spectral/svd.hpp"
#include "../../spectral/least_squares.hpp"

namespace xla_linalg {

template <class Config>
struct BlockSvd : GroupKernel<Config, BlockSvd<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Svd = block::Svd<Config>;
  using Workspace = typename Svd::Workspace;
  using Threads = typename Workspace::Threads;
  using Shared = typename Workspace::Shared;
  // Shared memory admits few warps of the wider types or of least squares, so they need not spill
  // to save registers.
  static constexpr int resident_warps =
      Config::resident && (sizeof(T) > 4 || Config::inputs == 2) ? 12 : block::most_warps;

  static INLINE int compute(GroupTask<Config> task, Shared& shared) {
    Workspace workspace(task, shared);
    Svd svd(workspace, task.arguments.complete);
    svd.solve(task.template input<0>());
    if constexpr (Config::inverts) {
      write_pseudo_inverse(svd);
    } else if constexpr (Config::inputs == 2) {
      write_values(svd, Config::outputs - 1);
      return write_least_squares(svd);
    } else {
      write_values(svd, Config::vectors);
      if constexpr (Config::vectors) write_vectors(svd);
    }
    return svd.code;
  }

  static INLINE void write_values(const Svd& svd, int output) {
    svd.workspace.store_values(output, svd.n, svd.code,
                               [&](int k) { return svd.values[k] / svd.factor; });
  }

  static INLINE void write_vectors(const Svd& svd) {
    const int m = svd.workspace.arguments.rows, n = svd.workspace.arguments.columns;
    const bool complete = svd.workspace.arguments.complete;
    svd.workspace.store(svd.workspace.output(0, m, complete ? m : svd.n), svd.code,
                        [&](int i, int k) { return svd.u(i, k); });
    svd.workspace.store(svd.workspace.output(2, complete ? n : svd.n, n), svd.code,
                        [&](int k, int j) { return svd.v(j, k); });
  }

  static INLINE void write_pseudo_inverse(const Svd& svd) {
    const Cutoff<Real> cutoff(svd.values[0], svd.workspace.arguments.tolerance, svd.factor);
    Threads::each(0, svd.n, [&](int k) { svd.rows[k].d = cutoff.inverse(fabs(svd.rows[k].d)); });
    Threads::sync();
    const View<T> u = svd.wide ? svd.right : svd.left, v = svd.wide ? svd.left : svd.right;
    svd.workspace.store(svd.workspace.output(0, v.rows, u.rows), svd.code, [&](int i, int j) {
      T sum{};
#pragma unroll 4
      for (int k = 0; k < svd.n; ++k)
        sum = add_product(sum, scale(v(i, k), svd.rows[k].d), u(j, k));
      return scale(conjugate(sum), cutoff.late);
    });
  }

  static INLINE int write_least_squares(const Svd& svd) {
    const Workspace& workspace = svd.workspace;
    const Real greatest = svd.values[0], least = svd.values[svd.n - 1];
    const LeastSquares<Config, Threads> problem{
        workspace.arguments, workspace.matrix, svd.factor,    svd.left,
        svd.right,           svd.values,       svd.left_taus, svd.reflections.v.entries};
    const Cutoff<Real> cutoff(greatest, problem.tolerance(), svd.factor);
    Threads::sync();
    Threads::each(0, svd.n, [&](int k) { svd.values[k] = cutoff.inverse(fabs(svd.rows[k].d)); });
    Threads::sync();
    int code = svd.code;
    const bool graded = problem.needs_jacobi(code ? 0 : greatest, least);
    if (warp::ballot(graded)) code += problem.refactor(graded);
    if constexpr (Config::solves) {
      problem.solve(workspace.writes, graded, code, workspace.shared.sums);
    } else {
      problem.write_factors(workspace, graded, code);
    }
    return code;
  }
};

}  // namespace xla_linalg
