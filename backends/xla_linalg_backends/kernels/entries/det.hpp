// det, or with `Config::logarithmic` slogdet.
#pragma once

#include "../determinant.hpp"
#include "../tile.hpp"

namespace xla_linalg {

template <class Config>
struct Det {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, Config::rounds>;
  using Arguments = LaunchArguments<T, 1, Config::logarithmic ? 2 : 1, Config::batch_rank>;
  static constexpr int n = Config::n;
  using Shared = Tile<T, n, n, Share>;

  static INLINE void run(const Arguments& arguments, Shared& tile, Index warp_index) {
    const Share share(warp_index, arguments.count);
    tile.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    for (int round = 0; round < Share::rounds; ++round) {
      Lu<T, n, typename Share::Team> lu;
      lu.load(tile, Share::slot(round));
      lu.factor();
      share.write_info(arguments.info, round,
                       lu.info > n ? lu.info : 0);  // Singular is no failure.
      const Determinant<T> determinant(lu);
      if constexpr (Config::logarithmic) {
        share.write(arguments.outputs[0], round, determinant.sign());
        share.write(arguments.outputs[1], round, determinant.log_modulus());
      } else {
        share.write(arguments.outputs[0], round, determinant.value());
      }
    }
  }
};

}  // namespace xla_linalg
