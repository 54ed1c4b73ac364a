// cholesky of matrices of any size, a block to a matrix.
#pragma once

#include "../../block/panel.hpp"
#include "../../thread_warp/cholesky.hpp"

namespace xla_linalg {

// The panel holds columns of L. With `Config::upper` those are the conjugated rows of the output.
template <class Config>
struct BlockCholesky {
  using T = typename Config::T;
  using Arguments = LaunchArguments<Config>;
  static constexpr int width = Config::width;
  static constexpr bool upper = Config::upper;
  using Panel = block::Panel<T, width>;

  struct Shared {
    Divisor<T> divisors[width];
    int info;
  };

  static INLINE bool in_triangle(int i, int j) { return upper ? i <= j : i >= j; }

  static INLINE void run(const Arguments& arguments, Shared& shared, char* dynamic_shared,
                         Index matrix) {
    const int n = arguments.columns;
    const auto a = input_matrix<typename Config::A>(arguments, 0, matrix);
    const block::Workspace<T, Config::resident> work(
        output_matrix<T>(arguments.outputs[0], matrix, n, n), n, n, dynamic_shared);
    const auto factor = work.matrix;
    const auto triangle = [&](int i, int j) { return in_triangle(i, j) ? a(i, j) : T{}; };
    int info = block::copy_finite(n, n, triangle, factor) ? 0 : n + 1;
    Panel panel(work.rest);
    for (int k = 0; k < n && info == 0; k += width) {
      const auto corner = factor.from(k, k);
      const auto l = [&](int i, int j) -> T& { return upper ? corner(j, i) : corner(i, j); };
      // This load waits for global memory, so it starts before the panel's.
      const int row = k + Group<width>::rank();
      const RealOf<T> diagonal = Block::warp_index() == 0 && row < n ? real_part(a(row, row)) : 0;
      panel.load(n - k, n - k, [&](int i, int j) { return conjugate_if(upper, l(i, j)); });
      block::sync();
      if (Block::warp_index() == 0) factor_head(panel, shared, diagonal);
      block::sync();
      if (shared.info != 0) info = k + shared.info;
      solve_below_head(panel, shared);
      block::sync();
      panel.for_entries(
          [&](int i, int j, T value) { l(i, j) = conjugate_if(upper && i > j, value); });
      update_trailing(panel, corner);
      block::sync();
    }
    block::write_info(arguments.info, matrix, info);
    work.finish(info != 0);
  }

  static INLINE void factor_head(const Panel& panel, Shared& shared, RealOf<T> diagonal) {
    using Team = Group<width>;
    const int i = Team::rank();
    Fragment<T, width, width, Team> head;
    panel.read_row(i, head.at[0]);
    const int info = cholesky_in_place(head, &diagonal);
    finish_cholesky(head, info);
    warp::sync();
    if (Team::index() != 0) return;
    panel.write_row(i, head.at[0]);
    shared.divisors[i] = Divisor<T>::of(panel(i, i));
    if (i == 0) shared.info = info;
  }

  // L21 = A21 L11^-H, a thread to a row.
  static INLINE void solve_below_head(const Panel& panel, const Shared& shared) {
#pragma unroll 1
    for (int i = width + block::thread(); i < panel.rows; i += Block::threads()) {
      T x[1][width];
      read_conjugated(panel, i, x[0]);
      substitute<Sweeps<Sweep::general, Sweep::none>, 1>(
          block::Head<T, width>{panel, shared.divisors}, x);
#pragma unroll
      for (int j = 0; j < width; ++j) x[0][j] = conjugate(x[0][j]);
      panel.write_row(i, x[0]);
    }
  }

  // A22 -= L21 L21^H. The warps take the square tiles of its triangle in turn.
  static INLINE void update_trailing(const Panel& panel, OutputMatrix<T> corner) {
    constexpr int span = Config::span, tile = 32, lanes = tile / span;
    const int lane = warp::lane();
    int turn = Block::warp_index();
    for (int near = width; near < panel.rows; near += tile) {
      for (int far = near; far < panel.rows; far += tile) {
        const bool mine = turn == 0;
        turn = (mine ? block::warps() : turn) - 1;
        if (!mine) continue;
        const int top = upper ? near : far, left = upper ? far : near;
        const block::ColumnPart<span> column{left + lane % lanes, lanes, panel.rows, lane / lanes,
                                             span};
        T y[span][width];
#pragma unroll
        for (int s = 0; s < span; ++s) read_conjugated(panel, column.j(s), y[s]);
        panel.subtract(y, corner, column, top, min(top + tile, panel.rows),
                       [](int i, int j) { return in_triangle(i, j); });
      }
    }
  }

  static INLINE void read_conjugated(const Panel& panel, int i, T (&row)[width]) {
    panel.read_row(i, row);
#pragma unroll
    for (int j = 0; j < width; ++j) row[j] = conjugate(row[j]);
  }
};

}  // namespace xla_linalg
