// The kernel that multiplies small matrices.
#pragma once

#include "../../thread_warp/product.hpp"
#include "../warp_kernel.hpp"

namespace xla_linalg {

// (m, k) times (k, n), for matrices that fit a warp's tiles.
template <class Config>
struct Matmul : WarpKernel<Config, Matmul<Config>> {
  static constexpr int m = Config::m, k = Config::k, n = Config::n, rows = Config::rows;
  using Left = typename SharedTile<Config, m, k>::Matrix;
  using Right = typename SharedTile<Config, k, n>::Matrix;
  using Piece = typename Right::Piece;
  static constexpr int row_step = ceil_div(m, rows);
  // Such rows have no wide chunks, so finding an entry would cost more than summing it.
  static constexpr bool by_threads =
      Config::lanes == 1 && Config::rounds == 1 && m == 3 && k == 3 && n == 3;

  struct Shared {
    SharedTile<Config, m, k> a;
    SharedTile<Config, k, n> b;
  };

  static INLINE void compute(const WarpTask<Config>& task, Shared& shared) {
    task.load(shared.a, shared.b);
    if constexpr (by_threads) {
      task.store(0, shared.a, product(to_rows(task[shared.a]), task[shared.b]));
    } else if (task.round == 0) {
      multiply_tiles(task, shared);
    }
  }

  // A product that goes straight to memory needs no fragment. A lane sums one chunk of columns for
  // `rows` rows. Those of neighbouring lanes interleave, so their chunks are neighbours there.
  static INLINE void multiply_tiles(const WarpTask<Config>& task, Shared& shared) {
    constexpr int parts_per_matrix = row_step * Right::row_chunks;
    Piece* output =
        static_cast<Piece*>(task.arguments.outputs[0]) + task.first * m * Right::row_chunks;
#pragma unroll 2
    for (int pass = 0; pass < ceil_div(SharedTile<Config, m, k>::matrices * parts_per_matrix, 32);
         ++pass) {
      const unsigned part = 32 * pass + warp::lane();
      if (part >= task.count * parts_per_matrix) break;
      const int slot = part / parts_per_matrix;
      const int first_row = part / Right::row_chunks % row_step;
      const int column_chunk = part % Right::row_chunks;
      Piece sums[rows] = {};
      accumulate(shared.a[slot], shared.b[slot], first_row, column_chunk, sums);
#pragma unroll
      for (int r = 0; r < rows; ++r) {
        const int i = first_row + r * row_step;
        if (i < m) output[(slot * m + i) * Right::row_chunks + column_chunk] = sums[r];
      }
    }
  }

  static INLINE void accumulate(Left left, Right right, int first_row, int column_chunk,
                                Piece (&sums)[rows]) {
#pragma unroll 4
    for (int c = 0; c < Left::row_chunks; ++c) {
      Piece b[Left::width];
#pragma unroll
      for (int e = 0; e < Left::width; ++e) b[e] = right.chunk(c * Left::width + e, column_chunk);
      Exactly<rows>{}.each_from(0, [&](int r) {
        const int i = first_row + r * row_step;
        const typename Left::Piece a = left.chunk(m % rows == 0 ? i : min(i, m - 1), c);
#pragma unroll
        for (int term = 0; term < Left::width * Right::width; ++term) {
          const int e = term / Right::width, j = term % Right::width;
          sums[r].at[j] = add_product(sums[r].at[j], a.at[e], b[e].at[j]);
        }
      });
    }
  }
};

}  // namespace xla_linalg
