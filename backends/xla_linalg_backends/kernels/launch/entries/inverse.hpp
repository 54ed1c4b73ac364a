// inv, and with `Config::with_slogdet` the sign and log of the determinant too.
#pragma once

#include "../../thread_warp/determinant.hpp"
#include "../../thread_warp/factors.hpp"
#include "../tile.hpp"

namespace xla_linalg {

// Solves A X = I column by column. Gauss-Jordan would be shorter, but it bounds only I - X A.
template <class Config>
struct Inverse {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, Config::rounds>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n;

  struct Shared {
    Tile<T, n, n, Share> tile;
    PivotTable<T, n, Team> table;
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, Index warp_index) {
    const Share share(warp_index, arguments.count);
    shared.tile.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    for (int round = 0; round < Share::rounds; ++round) {
      Lu<T, n, Team> lu;
      lu.factor(shared.tile, Share::slot(round));
      share.write_info(arguments.info, round, lu.info);
      if constexpr (Config::with_slogdet) {
        const Determinant<T> determinant(lu);
        const bool regular = lu.info == 0;
        share.write(arguments.outputs[1], round,
                    choose(regular, determinant.sign(), not_a_number<T>()));
        share.write(arguments.outputs[2], round,
                    choose(regular, determinant.log_modulus(), not_a_number<RealOf<T>>()));
      }
      invert(lu, shared, Share::slot(round));
    }
    shared.tile.store(arguments.outputs[0], share);
  }

  static INLINE void invert(const Lu<T, n, Team>& lu, Shared& shared, int slot) {
    constexpr int held = Lu<T, n, Team>::held;
    const Factors factors(lu, shared.tile, slot, shared.table);
    // Substitution spreads a NaN in the first row to every entry of the column.
    T x[held][n];
#pragma unroll
    for (int c = 0; c < held; ++c) {
#pragma unroll
      for (int i = 0; i < n; ++i)
        x[c][i] = choose(factors.origin(i) == Team::global_index(c), T{1}, T{});
      x[c][0] = choose(lu.info == 0, x[c][0], not_a_number<T>());
    }
    substitute<LuSweeps, held>(factors, x);
    Team::sync();
#pragma unroll
    for (int c = 0; c < held; ++c) {
      if (!Team::template holds<n>(c)) continue;
#pragma unroll
      for (int i = 0; i < n; ++i) shared.tile(slot, i, Team::global_index(c)) = x[c][i];
    }
  }
};

}  // namespace xla_linalg
