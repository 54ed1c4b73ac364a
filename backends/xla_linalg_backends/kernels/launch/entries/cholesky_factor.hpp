// cholesky. With `Config::upper` it reads and writes the transpose, since U^T factors A^T.
#pragma once

#include "../../thread_warp/cholesky.hpp"
#include "../tile.hpp"

namespace xla_linalg {

template <class Config>
struct CholeskyFactor {
  using T = typename Config::T;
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
      const int slot = Share::slot(round);
      Cholesky<T, n, Team> cholesky;
#pragma unroll
      for (int r = 0; r < cholesky.held; ++r) {
        const int i = Team::template holds<n>(r) ? Team::global_index(r) : 0;
        read(tile, slot, i, cholesky.rows[r]);
        cholesky.diagonal[r] = real_part(tile(slot, i, i));
      }
      cholesky.factor();
      share.write_info(arguments.info, round, cholesky.info);
      Team::sync();
#pragma unroll
      for (int r = 0; r < cholesky.held; ++r) {
        if (Team::template holds<n>(r)) write(tile, slot, Team::global_index(r), cholesky.rows[r]);
      }
    }
    tile.store(arguments.outputs[0], share);
  }

  static INLINE void read(Shared& tile, int slot, int i, T (&row)[n]) {
    if constexpr (Config::upper) {
#pragma unroll
      for (int j = 0; j < n; ++j) row[j] = tile(slot, j, i);
    } else {
      tile.read_row(slot, i, row);
    }
  }

  static INLINE void write(Shared& tile, int slot, int i, const T (&row)[n]) {
    if constexpr (Config::upper) {
#pragma unroll
      for (int j = 0; j < n; ++j) tile(slot, j, i) = row[j];
    } else {
      tile.write_row(slot, i, row);
    }
  }
};

}  // namespace xla_linalg
