// (m, k) times (k, n), for matrices that fit a warp's tiles.
#pragma once

#include "../tile.hpp"

namespace xla_linalg {

// A lane sums one chunk of columns for `Config::rows` rows of the product. The rows of neighbouring
// lanes interleave, so their chunks are neighbours in the output and need no staging.
template <class Config>
struct Matmul {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, Config::rounds>;
  using Arguments = LaunchArguments<Config>;
  static constexpr int m = Config::m, k = Config::k, n = Config::n, rows = Config::rows;
  using Left = Tile<T, m, k, Share>;
  using Right = Tile<T, k, n, Share>;
  using Piece = typename Right::Piece;
  static constexpr int row_step = ceil_div(m, rows);
  static constexpr int tasks_per_matrix = row_step * Right::row_chunks;

  struct Shared {
    Left a;
    Right b;
  };

  static INLINE void run(const Arguments& arguments, Shared& shared, Index warp_index) {
    const Share share(warp_index, arguments.count);
    shared.a.template start_load<typename Config::A>(arguments, 0, share);
    shared.b.template start_load<typename Config::B>(arguments, 1, share);
    warp::finish_copies();
    Piece* product =
        static_cast<Piece*>(arguments.outputs[0]) + share.first * m * Right::row_chunks;
    for (unsigned task = warp::lane(); task < share.count * tasks_per_matrix; task += 32) {
      const int slot = task / tasks_per_matrix;
      const int first_row = task / Right::row_chunks % row_step;
      const int column_chunk = task % Right::row_chunks;
      Piece sums[rows] = {};
      accumulate(shared, slot, first_row, column_chunk, sums);
#pragma unroll
      for (int r = 0; r < rows; ++r) {
        const int i = first_row + r * row_step;
        if (i < m) product[(slot * m + i) * Right::row_chunks + column_chunk] = sums[r];
      }
    }
  }

  static INLINE void accumulate(Shared& shared, int slot, int first_row, int column_chunk,
                                Piece (&sums)[rows]) {
#pragma unroll 4
    for (int c = 0; c < Left::row_chunks; ++c) {
      Piece b[Left::width];
#pragma unroll
      for (int e = 0; e < Left::width; ++e) {
        b[e] = shared.b.chunk(slot, c * Left::width + e, column_chunk);
      }
#pragma unroll
      for (int r = 0; r < rows; ++r) {
        const int i = first_row + r * row_step;
        const typename Left::Piece a = shared.a.chunk(slot, m % rows == 0 ? i : min(i, m - 1), c);
#pragma unroll
        for (int e = 0; e < Left::width; ++e) {
#pragma unroll
          for (int j = 0; j < Right::width; ++j) {
            sums[r].at[j] = add_product(sums[r].at[j], a.at[e], b[e].at[j]);
          }
        }
      }
    }
  }
};

}  // namespace xla_linalg
