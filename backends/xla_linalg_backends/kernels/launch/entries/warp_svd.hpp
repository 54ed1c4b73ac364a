// svd, svdvals and pinv in registers. A wide matrix is worked on as its transpose.
#pragma once

#include "../../thread_warp/spectral/cutoff.hpp"
#include "../../thread_warp/spectral/bidiagonal.hpp"
#include "../../thread_warp/spectral/output.hpp"

namespace xla_linalg {

template <class Config>
struct WarpSvd {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = SpectralArguments<Config>;
  static constexpr bool wide = Config::m < Config::n;
  static constexpr int m = wide ? Config::n : Config::m, n = wide ? Config::m : Config::n;
  using Left = row_cyclic::Matrix<T, m, m, Team>;
  using Right = row_cyclic::Matrix<T, n, n, Team>;

  union Shared {
    Tile<T, Config::m, Config::n, Share> input;
    Tile<Real, 1, n, Share> values;
    Tile<T, Config::m, Config::complete ? Config::m : n, Share> u;
    Tile<T, Config::complete ? Config::n : n, Config::n, Share> vh;
    Tile<T, Config::n, Config::m, Share> inverse;
  };

  static INLINE void run(const Arguments& arguments, Shared& tiles, Index warp_index) {
    const Share share(warp_index, arguments.count);
    tiles.input.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    row_cyclic::Matrix<T, m, n, Team> a;
    a.fill([&](int i, int j) { return tiles.input(Share::slot(0), wide ? j : i, wide ? i : j); });
    const auto normalization = a.normalize();
    Left left;
    left.set_identity();
    const auto on_left = [&](const auto& v, int k, T tau) {
      if constexpr (Config::vectors) left.reflect(0, v.gathered(k), k, tau);
    };
    row_cyclic::Bidiagonal<T, Config::triangle ? n : m, n, Team, Config::vectors> svd;
    if constexpr (Config::triangle) {
      svd.reduce(a, on_left);
    } else {
      svd.a = a;
      svd.reduce(on_left);
    }
    const int code = normalization.code(svd.iterate(left), Config::n);

    Right& right = svd.right;
    share.write_info(arguments.info, 0, code);
    void* const* outputs = arguments.outputs;
    if constexpr (Config::inverts) {
      const Cutoff<Real> cutoff(svd.d[0], arguments.tolerance, normalization.factor);
      row_cyclic::store(tiles.inverse, outputs[0], share, code, [&](auto put) {
        invert(left, svd.d, right, cutoff,
               [&](int i, int j, T x) { put(wide ? j : i, wide ? i : j, scale(x, cutoff.late)); });
      });
    } else {
      row_cyclic::store_values(tiles.values, outputs[Config::vectors], share, code, svd.d,
                               normalization.factor);
    }
    if constexpr (Config::vectors && !Config::inverts) {
      row_cyclic::store(tiles.u, outputs[0], share, code,
                        [&](auto put) { wide ? right.each(put) : left.each(put); });
      row_cyclic::store(tiles.vh, outputs[2], share, code, [&](auto put) {
        const auto transposed = [&](int i, int j, T x) { put(j, i, x); };
        wide ? left.each(transposed) : right.each(transposed);
      });
    }
  }

  // Collective. Calls `put(i, j, entry)` for this lane's rows of the pseudo-inverse.
  template <class Put>
  static INLINE void invert(const Left& left, const Real (&d)[n], Right& right,
                            const Cutoff<Real>& cutoff, Put put) {
    Real weights[n];
    row_cyclic::from<n>(0, [&](int k) { weights[k] = cutoff.inverse(d[k]); });
    right.each([&](int, int k, T& x) { x = scale(x, weights[k]); });
    row_cyclic::from<m>(0, [&](int j) {
      row_cyclic::Whole<T, n> row;
      row_cyclic::from<n>(0, [&](int k) { row.at[k] = left.entry(j, k); });
      right.slots_from(
          0, [&](int r) { put(Team::global_index(r), j, conjugate(right.product(r, row, 0))); });
    });
  }
};

}  // namespace xla_linalg
