// lstsq in registers, for a matrix that is not wide. One whose columns or rows differ in size is
// then solved again, in shared memory.
#pragma once

#include "../../spectral/least_squares.hpp"
#include "../../thread_warp/svd.hpp"
#include "../warp_kernel.hpp"

namespace xla_linalg {

template <class Config>
struct WarpLstsq
    : WarpKernel<Config, WarpLstsq<Config>, Tasks::matrices, SpectralArguments<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Threads = Group<Config::lanes>;
  static constexpr int m = Config::m, n = Config::n, nrhs = Config::nrhs;
  static constexpr int left_pitch = m | 1, right_pitch = n | 1;  // odd, against bank conflicts

  union Shared {
    struct {
      SharedTile<Config, m, n> a;
      SharedTile<Config, m, nrhs> b;
    } inputs;
    SharedTile<Config, n, nrhs> solution;
    SharedTile<Config, 1, nrhs, Real> residuals;
    SharedTile<Config, 1, n, Real> values;
    T workspaces[Threads::per_warp][(left_pitch + right_pitch + 3) * n | 1];
  };

  static INLINE void compute(const WarpTask<Config, SpectralArguments<Config>>& task,
                             Shared& shared) {
    task.load(shared.inputs.a, shared.inputs.b);
    auto fit = lstsq(to_rows(task[shared.inputs.a]), to_rows(task[shared.inputs.b]),
                     task.arguments.tolerance);
    const Real greatest = task.active() && fit.info == 0 ? fit.values.at[0][0] : 0;
    const Real least = fit.values.at[0][n - 1];
    fit.values.scale_by(1 / fit.factor);
    task.report(fit.info);
    task.store(0, shared.solution, fit.solution, fit.info);
    task.store(1, shared.residuals, fit.residuals, fit.info);
    task.store_scalar(2, Index(fit.info ? -1 : fit.rank));
    task.store(3, shared.values, fit.values, fit.info);

    // The second solution overwrites all of that but the singular values.
    T *left = shared.workspaces[task.slot()], *right = left + left_pitch * n;
    T* vectors = right + right_pitch * n;
    const LeastSquares<Config, Threads> problem{task.arguments,
                                                task.active() ? task.matrix() : task.first,
                                                fit.factor,
                                                {left, m, n, 1, left_pitch},
                                                {right, n, n, 1, right_pitch},
                                                reinterpret_cast<Real*>(vectors),
                                                vectors + n,
                                                vectors + 2 * n};
    warp::sync();
    const bool graded = problem.needs_jacobi(greatest, least);
    if (!warp::ballot(graded)) return;
    const int code = problem.refactor(graded);
    if (graded) task.report(code);
    problem.solve(graded, graded, code, nullptr);
  }
};

}  // namespace xla_linalg
