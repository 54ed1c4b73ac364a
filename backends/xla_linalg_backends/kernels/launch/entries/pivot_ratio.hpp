// A matrix's Frobenius norm over its least pivot. Squares that are out of range give inf or NaN.
#pragma once

#include "../../thread_warp/lu.hpp"
#include "../tile.hpp"

namespace xla_linalg {

template <class Config>
struct PivotRatio {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Share = WarpShare<Config::lanes, Config::rounds>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n;
  using Shared = Tile<T, n, n, Share>;

  static INLINE void run(const Arguments& arguments, Shared& tile, Index warp_index) {
    const Share share(warp_index, arguments.count);
    tile.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    for (int round = 0; round < Share::rounds; ++round) {
      share.write(arguments.outputs[0], round, ratio(tile, Share::slot(round)));
    }
  }

  // Collective.
  static INLINE Real ratio(Shared& tile, int slot) {
    const auto lesser = [](Real a, Real b) { return a < b ? a : b; };
    Lu<T, n, Team> lu;
    lu.load(tile, slot);
    Real squares = 0, least = infinity<Real>();
#pragma unroll
    for (int r = 0; r < lu.held; ++r) {
#pragma unroll
      for (int j = 0; j < n; ++j) {
        if (Team::template holds<n>(r)) squares += squared_modulus(lu.rows[r][j]);
      }
    }
    lu.factor(tile, slot);
#pragma unroll
    for (int r = 0; r < lu.held; ++r) {
      if (Team::template holds<n>(r)) least = lesser(least, squared_modulus(lu.pivots[r]));
    }
    squares = Team::sum(squares);
    return sqrt(squares / Team::reduce(least, lesser));
  }
};

}  // namespace xla_linalg
