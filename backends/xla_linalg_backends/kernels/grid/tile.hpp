// One tile of a product A B, by a block. Slabs of A and B pass through shared memory in a pipeline.
#pragma once

#include "../scalar/chunk.hpp"
#include "matrix.hpp"
#include "sums.hpp"

namespace xla_linalg::grid {

// `Config::depth` columns of A or of B^T. It lies as it does in global memory, where the stride
// along a row is 1 if `ByRows`, and otherwise that down a column.
template <class Config, int Rows, bool ByRows>
struct Slab {
  using T = typename Config::T;
  static constexpr int lines = ByRows ? Rows : Config::depth,
                       length = ByRows ? Config::depth : Rows;

  // The padding puts the entries of a fragment in different banks.
  alignas(16) T at[lines][length + (ByRows ? 4 : 32 / sizeof(T))];

  INLINE T& operator()(int i, int k) { return ByRows ? at[i][k] : at[k][i]; }

  // Past the edges of x it gets zeros.
  INLINE void start_load(Matrix<T> x) {
    constexpr int width = Config::aligned ? widest_chunk<T> : 1, per_line = length / width;
    constexpr int step = 32 * Config::warps_down * Config::warps_across / per_line;
    static_assert(step > 0 && lines % step == 0);
    if (!ByRows) x = x.transposed();
    const int line = unsigned(Block::rank()) / per_line;
    const int place = unsigned(Block::rank()) % per_line * width;
    const int count = max(0, min(x.columns - place, width));
    const T* from = x.entries + (line * x.down + place);
    // To compute-sanitizer a short copy reads its whole chunk, whose end may never be written.
    if (Config::ragged && count % width != 0) {
#pragma unroll 1
      for (int f = 0; f < lines / step * width; ++f) {
        const int i = f / width * step, e = f % width;
        warp::start_padded_copy<1>(&at[line + i][place + e], from + (i * x.down + e),
                                   line + i < x.rows && e < count);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < lines; i += step, from += step * x.down) {
      warp::start_padded_copy<width>(&at[line + i][place], from, line + i < x.rows ? count : 0);
    }
  }
};

// It lives in registers. With `Config::aligned`, every line of A, B and the result starts at a
// multiple of 16 bytes, and the result's columns come in pairs. With `Config::ragged`, the lines
// of A or B need not end at one.
template <class Config>
class Tile {
  using T = typename Config::T;
  static constexpr int down = Config::rows / Config::warps_down / 16;  // a warp's fragments
  static constexpr int across = Config::columns / Config::warps_across / 8;
  static constexpr int together = Config::aligned && sizeof(T) < 16 ? 2 : 1;
  using Piece = Chunk<T, together>;

 public:
  struct Stage {
    Slab<Config, Config::rows, Config::a_by_rows> a;
    Slab<Config, Config::columns, !Config::b_by_rows> b;  // transposed
  };
  static_assert(Config::stages * sizeof(Stage) == Config::shared_bytes);

  int top, left;

  static INLINE int count(Matrix<T> c) {
    return ceil_div(c.rows, Config::rows) * ceil_div(c.columns, Config::columns);
  }

  // The tiles of c are numbered row by row.
  INLINE Tile(Matrix<T> c, int index) : c_(c) {
    const int per_row = ceil_div(c.columns, Config::columns), warp = Block::warp_index();
    top = index / per_row * Config::rows;
    left = index % per_row * Config::columns;
    row_ = warp / Config::warps_across * 16 * down;
    column_ = warp % Config::warps_across * 8 * across;
  }

  // Collective, with a barrier at its start. `inspect(stage, k)` may change each pair of slabs.
  template <class Inspect>
  INLINE void multiply(Matrix<T> a, Matrix<T> b, char* workspace, Inspect inspect) {
    constexpr int depth = Config::depth, ahead = Config::stages - 1;
    Stage* stages = reinterpret_cast<Stage*>(workspace);
    auto sums = zero_sums<Config::on_tensor_cores, T, down, across>();
    const bool inside = top + row_ < c_.rows && left + column_ < c_.columns;
#pragma unroll 1
    for (int k = -ahead * depth, free = 0; k < a.columns; k += depth) {
      warp::wait_for_copies<ahead - 1>();
      Block::sync();
      if (const int next = k + ahead * depth; next < a.columns) {
        stages[free].a.start_load(a.from(top, next));
        stages[free].b.start_load(b.from(next, left).transposed());
      }
      warp::commit_copies();
      free = free == ahead ? 0 : free + 1;
      if (k < 0) continue;
      Stage& stage = stages[free];
      inspect(stage, k);
      if (!inside) continue;
#pragma unroll
      for (int step = 0; step < depth; step += 8) {
        sums.add(
            [&](int i, int l) {
              return conjugate_if(Config::a_conjugated, stage.a(row_ + i, step + l));
            },
            [&](int j, int l) {
              return conjugate_if(Config::b_conjugated, stage.b(column_ + j, step + l));
            });
      }
    }
#pragma unroll
    for (int f = 0; f < down * across * 4; ++f) {
      pieces_[f / together].at[f % together] = sums.value(f / 4 / across, f / 4 % across, f % 4);
    }
  }

  // Replaces each entry by `combine(i, j, entry, x(i, j))`. The rows of x are contiguous. Lanes
  // past its edges repeat the last entries, so that no branch keeps the loads apart.
  template <class Combine>
  INLINE void update(Matrix<T> x, Combine combine) {
    each_piece([&](int i, int j, Piece& piece) {
      const Piece other = piece_of(x, min(i, x.rows - 1), min(j, x.columns - together));
#pragma unroll
      for (int e = 0; e < together; ++e) piece.at[e] = combine(i, j + e, piece.at[e], other.at[e]);
    });
  }

  INLINE void store() {
    each_piece([&](int i, int j, Piece& piece) {
      if (i < c_.rows && j < c_.columns) piece_of(c_, i, j) = piece;
    });
  }

 private:
  Matrix<T> c_;
  int row_, column_;  // of this warp's part, in the tile
  Piece pieces_[down * across * 4 / together];

  static INLINE Piece& piece_of(Matrix<T> x, int i, int j) {
    return *reinterpret_cast<Piece*>(x.entries + (i * x.down + j));
  }

  template <class Visit>
  INLINE void each_piece(Visit visit) {
    const int i = top + row_ + warp::lane() / 4, j = left + column_ + warp::lane() % 4 * 2;
#pragma unroll
    for (int f = 0; f < down * across * 4; f += together) {
      visit(i + f / 4 / across * 16 + f % 4 / 2 * 8, j + f / 4 % across * 8 + f % 2,
            pieces_[f / together]);
    }
  }
};

}  // namespace xla_linalg::grid
