// lstsq in registers, for a matrix that is not wide. The reflectors and rotations that would form
// the left singular vectors act on b instead. A matrix that needs more care is then solved again,
// in shared memory.
#pragma once

#include "../../thread_warp/spectral/cutoff.hpp"
#include "../../thread_warp/spectral/bidiagonal.hpp"
#include "../../thread_warp/spectral/output.hpp"
#include "../../block/spectral/least_squares.hpp"

namespace xla_linalg {

template <class Config>
struct WarpLstsq {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = SpectralArguments<Config>;
  static constexpr int m = Config::m, n = Config::n, nrhs = Config::nrhs;
  // What `solve_again` needs for a matrix. With odd sizes, fewer banks conflict.
  static constexpr int left_pitch = m | 1, right_pitch = n | 1;
  static constexpr int workspace = (left_pitch + right_pitch + 3) * n | 1;

  union Shared {
    struct {
      Tile<T, m, n, Share> a;
      Tile<T, m, nrhs, Share> b;
    } inputs;
    Tile<T, n, nrhs, Share> solution;
    Tile<Real, 1, nrhs, Share> residuals;
    Tile<Real, 1, n, Share> values;
    T again[Share::capacity][workspace];
  };

  static INLINE void run(const Arguments& arguments, Shared& tiles, Index warp_index) {
    const Share share(warp_index, arguments.count);
    tiles.inputs.a.template start_load<typename Config::A>(arguments, 0, share);
    tiles.inputs.b.template start_load<typename Config::B>(arguments, 1, share);
    warp::finish_copies();
    row_cyclic::Bidiagonal<T, m, n, Team, true> svd;
    row_cyclic::Matrix<T, m, nrhs, Team> b;
    svd.a.fill([&](int i, int j) { return tiles.inputs.a(Share::slot(0), i, j); });
    b.fill([&](int i, int j) { return tiles.inputs.b(Share::slot(0), i, j); });
    const auto normalization = svd.a.normalize();
    svd.reduce([&](const auto& v, int k, T tau) { v.apply(b, k, 0, conjugate(tau)); });

    // Every lane gets the transpose of b's first n rows. No solution can reduce the others.
    row_cyclic::Matrix<T, nrhs, n, Group<1>> along;
    along.fill([&](int side, int k) { return b.entry(k, side); });
    Real residuals[nrhs] = {};
    b.each([&](int i, int side, T x) { residuals[side] += i < n ? 0 : squared_modulus(x); });
    row_cyclic::from<nrhs>(0, [&](int side) { residuals[side] = Team::sum(residuals[side]); });
    const int code = normalization.code(svd.iterate(along), n);

    const Cutoff<Real> cutoff(svd.d[0], arguments.tolerance, normalization.factor);
    Index rank = 0;
    row_cyclic::from<n>(0, [&](int k) {
      const Real weight = cutoff.inverse(svd.d[k]);
      rank += weight != 0;
      row_cyclic::from<nrhs>(0, [&](int side) {
        T& x = along.at[side][k];
        residuals[side] += squared_modulus(scale(x, Real(weight == 0)));  // A NaN still shows.
        x = scale(conjugate(x), weight);
      });
    });

    void* const* outputs = arguments.outputs;
    row_cyclic::store(tiles.solution, outputs[0], share, code, [&](auto put) {
      row_cyclic::from<nrhs>(0, [&](int side) {
        row_cyclic::Whole<T, n> y;
        row_cyclic::from<n>(0, [&](int k) { y.at[k] = along.at[side][k]; });
        svd.right.slots_from(0, [&](int r) {
          const T x = conjugate(svd.right.product(r, y, 0));
          put(Team::global_index(r), side, scale(x, cutoff.late));
        });
      });
    });
    row_cyclic::store_values(tiles.residuals, outputs[1], share, code, residuals, Real(1));
    share.write(outputs[2], 0, code ? -1 : rank);
    row_cyclic::store_values(tiles.values, outputs[3], share, code, svd.d, normalization.factor);
    share.write_info(arguments.info, 0, code);
    const Real greatest = share.has(0) && code == 0 ? svd.d[0] : 0;
    solve_again(arguments, tiles, share, normalization.factor, greatest, svd.d[n - 1]);
  }

  // Collective in the warp. It overwrites the results, other than the singular values.
  static INLINE void solve_again(const Arguments& arguments, Shared& tiles, const Share& share,
                                 Real factor, Real greatest, Real least) {
    T *left = tiles.again[Share::slot(0)], *right = left + left_pitch * n;
    T* vectors = right + right_pitch * n;
    const block::LeastSquares<Config, Team> problem{arguments,
                                                    share.has(0) ? share.matrix(0) : share.first,
                                                    factor,
                                                    {left, m, n, 1, left_pitch},
                                                    {right, n, n, 1, right_pitch},
                                                    reinterpret_cast<Real*>(vectors),
                                                    vectors + n,
                                                    vectors + 2 * n};
    warp::sync();
    const bool careful = problem.needs_care(greatest, least);
    if (!warp::ballot(careful)) return;
    const int code = problem.refactor(careful);
    problem.solve(careful, careful, code, nullptr);
  }
};

}  // namespace xla_linalg
