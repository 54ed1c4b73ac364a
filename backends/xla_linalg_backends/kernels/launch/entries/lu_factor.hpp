// lu_factor of square matrices.
#pragma once

#include "../../thread_warp/lu.hpp"
#include "../tile.hpp"

namespace xla_linalg {

template <class Config>
struct LuFactor {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, Config::rounds>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n;

  struct Shared {
    Tile<T, n, n, Share> matrices;
    Tile<int, 1, n, Share> pivots;
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, Index warp_index) {
    const Share share(warp_index, arguments.count);
    shared.matrices.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    for (int round = 0; round < Share::rounds; ++round) {
      share.write_info(arguments.info, round, factor(shared, Share::slot(round)) ? 0 : n + 1);
    }
    shared.matrices.store(arguments.outputs[0], share);
    shared.pivots.store(arguments.outputs[1], share);
  }

  // Returns whether the matrix is finite. Singular is no failure.
  static INLINE bool factor(Shared& shared, int slot) {
    Lu<T, n, Team> lu;
    lu.factor(shared.matrices, slot);
    const bool finite = lu.info <= n;
    lu.list_exchanges([&](int k, int row) {
      if (Team::rank() == 0) shared.pivots(slot, 0, k) = (finite ? row : k) + 1;
    });
    Team::sync();
#pragma unroll
    for (int r = 0; r < lu.held; ++r) {
#pragma unroll
      for (int j = 0; j < n; ++j) lu.rows[r][j] = choose(finite, lu.rows[r][j], not_a_number<T>());
      if (Team::template holds<n>(r)) shared.matrices.write_row(slot, lu.positions[r], lu.rows[r]);
    }
    return finite;
  }
};

}  // namespace xla_linalg
