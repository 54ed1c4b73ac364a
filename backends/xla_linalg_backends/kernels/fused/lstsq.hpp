// lstsq for generated programs, with the second solution for mixed units.
#pragma once

#include "../spectral/least_squares.hpp"
#include "../thread_warp/svd.hpp"
#include "program.hpp"

namespace xla_linalg {

// A warp's shared memory for the second solution, which takes each group as a launch of its own.
template <class Element, int M, int N, int K, class Lanes, bool DefaultCutoff>
struct LstsqWorkspace {
  using T = Element;
  using A = Access<T, Order::dense, false>;
  using B = A;
  static constexpr int inputs = 2, outputs = 4, batch_rank = 1;
  static constexpr bool solves = true, default_cutoff = DefaultCutoff;

  struct {
    T a[M * N], b[M * K], solution[N * K], left[(M | 1) * N], right[(N | 1) * N], vectors[3][N];
    RealOf<T> residuals[K];
    Index rank;
  } groups[Lanes::per_warp];
};

// Collective in the warp. A failed matrix has NaN results and the rank -1.
template <class T, int M, int N, int K, class Lanes, bool DefaultCutoff>
INLINE auto careful_lstsq(Fragment<T, M, N, Lanes> a, Fragment<T, M, K, Lanes> b, double tolerance,
                          LstsqWorkspace<T, M, N, K, Lanes, DefaultCutoff>& workspace,
                          bool active) {
  using Config = LstsqWorkspace<T, M, N, K, Lanes, DefaultCutoff>;
  using Real = RealOf<T>;
  auto& own = workspace.groups[Lanes::index()];
  a.each([&](int i, int j, T x) {
    if (i < M) own.a[i * N + j] = x;
  });
  b.each([&](int i, int j, T x) {
    if (i < M) own.b[i * K + j] = x;
  });
  auto fit = lstsq(a, b, tolerance);

  SpectralArguments<Config> launch{};
  launch.inputs[0] = own.a, launch.inputs[1] = own.b;
  launch.outputs[0] = own.solution, launch.outputs[1] = own.residuals;
  launch.outputs[2] = &own.rank;
  launch.rows = M, launch.columns = N, launch.nrhs = K, launch.tolerance = tolerance;
  launch.strides[0] = {{0}, N, 1}, launch.strides[1] = {{0}, K, 1};
  const LeastSquares<Config, Lanes> problem{launch,
                                            0,
                                            fit.factor,
                                            {own.left, M, N, 1, M | 1},
                                            {own.right, N, N, 1, N | 1},
                                            reinterpret_cast<Real*>(own.vectors[0]),
                                            own.vectors[1],
                                            own.vectors[2]};
  warp::sync();
  const Real greatest = active && fit.info == 0 ? fit.values.at[0][0] : 0;
  const bool graded = problem.needs_jacobi(greatest, fit.values.at[0][N - 1]);
  fit.values.scale_by(1 / fit.factor);
  if (warp::ballot(graded)) {
    const int code = problem.refactor(graded);
    problem.solve(graded, graded, code, nullptr);
    warp::sync();
    if (graded) {
      fit.solution.fill([&](int i, int j) { return own.solution[i * K + j]; });
      fit.residuals.fill([&](int, int j) { return own.residuals[j]; });
      fit.rank = own.rank, fit.info = code;
    }
  }
  fit.solution.set_nan_if(fit.info != 0);
  fit.residuals.set_nan_if(fit.info != 0);
  fit.values.set_nan_if(fit.info != 0);
  if (fit.info != 0) fit.rank = -1;
  return fit;
}

}  // namespace xla_linalg
