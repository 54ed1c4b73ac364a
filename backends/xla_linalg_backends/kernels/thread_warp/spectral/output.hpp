// Results go from registers to an output through a tile. A failed matrix's are NaN.
#pragma once

#include "row_cyclic.hpp"

namespace xla_linalg::row_cyclic {

// Collective in the warp. `write(put)` calls `put(i, j, value)` for this lane's entries.
template <class T, int Rows, int Columns, class Share, class Write>
INLINE void store(Tile<T, Rows, Columns, Share>& tile, void* output, const Share& share, int code,
                  Write write) {
  warp::sync();  // A kernel's tiles overlap.
  write([&](int i, int j, T value) {
    if (i >= Rows || j >= Columns) return;
    tile(Share::slot(0), i, j) = choose(code == 0, value, not_a_number<T>());
  });
  tile.store(output, share);
}

// Every lane has all the values, which are still scaled by `factor`.
template <class Real, int N, class Share>
INLINE void store_values(Tile<Real, 1, N, Share>& tile, void* output, const Share& share, int code,
                         const Real (&values)[N], Real factor) {
  const Real inverse = 1 / factor;
  store(tile, output, share, code, [&](auto put) {
    if (Share::Team::rank() == 0) from<N>(0, [&](int k) { put(0, k, values[k] * inverse); });
  });
}

}  // namespace xla_linalg::row_cyclic
