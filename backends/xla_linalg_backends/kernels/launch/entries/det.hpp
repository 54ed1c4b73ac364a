// det, or with `Config::logarithmic` slogdet.
#pragma once

#include "../../thread_warp/determinant.hpp"
#include "../tile.hpp"

namespace xla_linalg {

template <class Config>
struct Det {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, Config::rounds>;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n;
  using Shared = Tile<T, n, n, Share>;

  static INLINE void run(const Arguments& arguments, Shared& tile, Index warp_index) {
    const Share share(warp_index, arguments.count);
    tile.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    for (int round = 0; round < Share::rounds; ++round) {
      Lu<T, n, typename Share::Team> lu;
      lu.factor(tile, Share::slot(round));
      Determinant<T>(lu).template write<Config::logarithmic>(share, round, arguments, lu.info);
    }
  }
};

}  // namespace xla_linalg
