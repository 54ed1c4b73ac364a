// Cholesky factorisation, in place, by a block.
#pragma once

#include "../thread_warp/cholesky.hpp"
#include "panel.hpp"

namespace xla_linalg::block {

// Right-looking, with panels of `Width` columns of L. It lives in shared memory.
template <class T, int Width, int Span>
class Cholesky {
 public:
  // Collective, with a barrier at its end. Reads and writes one triangle: L, or with `Upper` L^H.
  // `original(i, i)` is the diagonal as it was. Returns the first pivot that is not positive, from
  // 1, or else 0.
  template <bool Upper, class Matrix>
  INLINE int factor(NarrowView<T> a, const Matrix& original, char* workspace) {
    Panel<T, Width> panel(workspace);
    for (int k = 0; k < a.rows; k += Width) {
      const NarrowView<T> corner = a.from(k, k), l = Upper ? corner.transposed() : corner;
      // This load waits for global memory, so it starts before the panel's.
      const int row = k + Lanes::rank();
      const bool first_warp = Block::warp_index() == 0;
      const RealOf<T> diagonal = first_warp && row < a.rows ? real_part(original(row, row)) : 0;
      panel.load(l.rows, l.rows, [&](int i, int j) { return conjugate_if(Upper, l(i, j)); });
      Block::sync();
      if (first_warp) factor_diagonal_block(panel, diagonal);
      Block::sync();
      if (info_ != 0) return k + info_;
      Block::each(Width, panel.rows, [&](int i) {  // L21 = A21 L11^-H
        T x[1][Width];
        read_conjugated(panel, i, x[0]);
        substitute<Sweeps<Sweep::general, Sweep::none>, 1>(panel.top(divisors_), x);
        Exactly<Width>{}.each_from(0, [&](int j) { x[0][j] = conjugate(x[0][j]); });
        panel.write_row(i, x[0]);
      });
      Block::sync();
      panel.each_entry([&](int i, int j, T x) { l(i, j) = conjugate_if(Upper && i > j, x); });
      update_trailing<Upper>(panel, corner);
      Block::sync();
    }
    return 0;
  }

 private:
  using Lanes = Group<Width>;
  Divisor<T> divisors_[Width];
  int info_;

  INLINE void factor_diagonal_block(const Panel<T, Width>& panel, RealOf<T> diagonal) {
    const int i = Lanes::rank();
    Fragment<T, Width, Width, Lanes> l;
    panel.read_row(i, l.at[0]);
    const int info = cholesky_in_place(l, &diagonal);
    finish_cholesky(l, info);
    warp::sync();
    if (Lanes::index() != 0) return;
    panel.write_row(i, l.at[0]);
    divisors_[i] = Divisor<T>::of(panel(i, i));
    if (i == 0) info_ = info;
  }

  // A22 -= L21 L21^H. The square tiles of its triangle go to the warps round-robin.
  template <bool Upper>
  static INLINE void update_trailing(const Panel<T, Width>& panel, NarrowView<T> corner) {
    constexpr int tile = 32, lanes = tile / Span;
    const int lane = warp::lane();
    int tiles_to_skip = Block::warp_index();
    for (int near = Width; near < panel.rows; near += tile) {
      for (int far = near; far < panel.rows; far += tile) {
        const bool mine = tiles_to_skip == 0;
        tiles_to_skip = (mine ? warps() : tiles_to_skip) - 1;
        if (!mine) continue;
        const int top = Upper ? near : far, left = Upper ? far : near;
        const ColumnSlice<Span> slice{left + lane % lanes, lanes, panel.rows, lane / lanes, Span};
        T y[Span][Width];
        Exactly<Span>{}.each_from(0, [&](int s) { read_conjugated(panel, slice.j(s), y[s]); });
        panel.subtract(y, corner, slice, top, min(top + tile, panel.rows),
                       [](int i, int j) { return Upper ? i <= j : i >= j; });
      }
    }
  }

  static INLINE void read_conjugated(const Panel<T, Width>& panel, int i, T (&row)[Width]) {
    panel.read_row(i, row);
    Exactly<Width>{}.each_from(0, [&](int j) { row[j] = conjugate(row[j]); });
  }
};

}  // namespace xla_linalg::block
