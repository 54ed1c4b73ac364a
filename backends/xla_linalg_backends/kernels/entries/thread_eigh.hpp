// eigh and eigvalsh, a thread to a matrix.
#pragma once

#include "../registers.hpp"
#include "../serial/hermitian_eigen.hpp"

namespace xla_linalg {

template <class Config>
struct ThreadEigh {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n, kept = Config::vectors ? n : 0;

  union Shared {
    ThreadTile<T, n, n> matrix;
    ThreadTile<Real, 1, n> values;
  };

  static INLINE void run(const Arguments& arguments, Shared& tiles, Index warp_index) {
    const ThreadShare share(warp_index, arguments.count);
    Registers<T, n, n> a;
    Registers<T, n, 2> scratch;
    Registers<Real, n, 2> band;
    Registers<Real, kept, n> rotations;
    Registers<T, n, kept> vectors;
    load_through<typename Config::A>(tiles.matrix, arguments, share, a.view());
    const int code =
        HermitianEigen<T>{a.view(), scratch.view(), band.view(), rotations.view(), vectors.view()}
            .solve();
    share.write_info(arguments.info, 0, code);
    store_through(tiles.values, arguments.outputs[0], share, code, band.view().transposed());
    if constexpr (Config::vectors) {
      store_through(tiles.matrix, arguments.outputs[1], share, code, vectors.view());
    }
  }
};

}  // namespace xla_linalg
