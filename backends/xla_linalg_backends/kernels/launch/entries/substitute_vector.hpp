// The triangular, LU and Cholesky solves with one right-hand side, a lane to a row.
#pragma once

#include "../../thread_warp/given_factors.hpp"

namespace xla_linalg {

template <class Config>
struct SubstituteVector {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, Config::rounds>;
  using Team = typename Share::Team;
  using Given = GivenFactors<Config, Share>;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n;

  struct Shared {
    typename Given::Tiles tiles;
    Tile<T, n, 1, Share> vectors;
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, Index warp_index) {
    const Share share(warp_index, arguments.count);
    shared.tiles.start_load(arguments, share);
    shared.vectors.template start_load<typename Config::B>(arguments, 1, share);
    warp::finish_copies();
    for (int round = 0; round < Share::rounds; ++round) {
      share.write_info(arguments.info, round, solve(shared, Share::slot(round)));
    }
    shared.vectors.store(arguments.outputs[0], share);
  }

  static INLINE int solve(Shared& shared, int slot) {
    const Given given(shared.tiles, slot);
    const int* const read = Given::permutes_solution ? given.positions : given.origins;
    const int* const written = Given::permutes_solution ? given.origins : given.positions;
    T x[Given::held];
#pragma unroll
    for (int r = 0; r < Given::held; ++r) x[r] = shared.vectors(slot, read[r], 0);
    given.solve(x);
    Team::sync();
#pragma unroll
    for (int r = 0; r < Given::held; ++r) {
      if (!Team::template holds<n>(r)) continue;
      shared.vectors(slot, written[r], 0) = choose(given.info == 0, x[r], not_a_number<T>());
    }
    return given.info;
  }
};

}  // namespace xla_linalg
