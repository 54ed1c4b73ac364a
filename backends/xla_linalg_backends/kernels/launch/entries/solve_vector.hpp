// solve with one right-hand side, which is eliminated as one more column of the matrix.
#pragma once

#include "../../thread_warp/lu.hpp"
#include "../tile.hpp"

namespace xla_linalg {

template <class Config>
struct SolveVector {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, Config::rounds>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n;

  struct Shared {
    Tile<T, n, n, Share> matrices;
    Tile<T, n, 1, Share> vectors;
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, Index warp_index) {
    const Share share(warp_index, arguments.count);
    shared.matrices.template start_load<typename Config::A>(arguments, 0, share);
    shared.vectors.template start_load<typename Config::B>(arguments, 1, share);
    warp::finish_copies();
    for (int round = 0; round < Share::rounds; ++round) {
      share.write_info(arguments.info, round, solve(shared, Share::slot(round)));
    }
    shared.vectors.store(arguments.outputs[0], share);
  }

  static INLINE int solve(Shared& shared, int slot) {
    Lu<T, n, Team, 1> lu;
    constexpr int held = lu.held;
    lu.factor(shared.matrices, slot, [&](int r) {
      lu.rows[r][n] =
          Team::template holds<n>(r) ? shared.vectors(slot, Team::global_index(r), 0) : T{};
    });
    T x[held];
    lu.back_substitute(x);
    Team::sync();
#pragma unroll
    for (int r = 0; r < held; ++r) {
      if (!Team::template holds<n>(r)) continue;
      shared.vectors(slot, lu.positions[r], 0) = choose(lu.info == 0, x[r], not_a_number<T>());
    }
    return lu.info;
  }
};

}  // namespace xla_linalg
