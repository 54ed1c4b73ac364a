// LU with partial pivoting, in place, by a block. `pivots` are in LAPACK's form. Every routine is
// collective, and has a barrier at its end.
#pragma once

#include "../thread_warp/pivots.hpp"
#include "panel.hpp"
#include "register_window.hpp"

namespace xla_linalg::block {

// The largest entry that a thread has seen in a column. The first row wins a tie.
struct PivotCandidate {
  int magnitude, row;

  template <class T>
  INLINE void consider(T value, int i) {
    const int bits = pivot_rank(value);
    if (bits > magnitude || (bits == magnitude && i < row)) *this = {bits, i};
  }

  INLINE PivotCandidate best_in_warp() const {
    const int greatest = warp::maximum<32>(magnitude);
    return {greatest, -warp::maximum<32>(magnitude == greatest ? -row : -0x7fffffff)};
  }
};

constexpr PivotCandidate no_pivot{-1, 0};

// In shared memory. A barrier must come between two searches.
struct PivotSearch {
  PivotCandidate of_warps[most_warps];

  INLINE void post(PivotCandidate own) {
    own = own.best_in_warp();
    if (warp::lane() == 0) of_warps[Block::warp_index()] = own;
    Block::sync();
  }

  INLINE int row() const { return of_warps[min(warp::lane(), warps() - 1)].best_in_warp().row; }
};

template <class T>
INLINE T multiplier(T entry, T pivot) {
  return choose(is_zero(pivot), T{}, Divisor<T>::of(pivot).multiplier(entry, pivot));
}

// Right-looking, with panels of `Width` columns, as LAPACK's getrf. It lives in shared memory.
template <class T, int Width, int Span, bool InRegisters>
class Lu {
 public:
  PivotSearch search;

  INLINE void factor(NarrowView<T> a, int* pivots, char* workspace) {
    const int steps = min(a.rows, a.columns), rank = Block::rank();
    Panel<T, Width> panel(workspace);
    for (int k = 0; k < steps; k += Width) {
      const NarrowView<T> corner = a.from(k, k);
      panel.load(corner.rows, steps - k, corner);
      Block::sync();
      factor(panel);
      if (rank < panel.width) pivots[k + rank] = k + exchanges_[rank] + 1;
      // As one permutation, the exchanges need not wait for each other's loads.
      Block::each(0, 2 * Width, [&](int task) {
        const int side = task / Width, step = task % Width;
        if (step >= panel.width) return;
        sources_[side][step] = origin_of(side == 0 ? step : exchanges_[step], panel.width,
                                         [&](int earlier) { return exchanges_[earlier]; });
      });
      Block::sync();
      panel.each_entry([&](int i, int j, T value) { corner(i, j) = value; });
      Block::each(0, a.columns - panel.width, [&](int j) {
        forget_memory();
        exchange_rows(panel.width, a.from(k, j < k ? j : j + panel.width));
      });
      Block::sync();
      panel.template eliminate<Sweep::unit, Span>(nullptr, corner.from(0, panel.width),
                                                  corner.columns - panel.width);
      Block::sync();
    }
  }

 private:
  int exchanges_[Width];
  int sources_[2][Width];  // of the panel's top rows, and of those that they were swapped with

  // Unblocked, with each thread on rows of its own. A barrier must come before they are read.
  INLINE void factor(const Panel<T, Width>& panel) {
    PivotCandidate candidate = no_pivot;
    Block::each(0, panel.rows, [&](int i) { candidate.consider(panel(i, 0), i); });
#pragma unroll
    for (int k = 0; k < Width; ++k) {
      if (k >= panel.width) break;
      search.post(candidate);
      if (Block::warp_index() == 0) {
        const int chosen = search.row(), j = warp::lane();
        if (j < Width) swap_if(true, panel(k, j), panel(chosen, j));
        if (j == 0) exchanges_[k] = chosen;
      }
      Block::sync();
      T u[Width], row[Width];
      panel.read_row(k, u);
      candidate = no_pivot;
      Block::each(k + 1, panel.rows, [&](int i) {
        panel.read_row(i, row);
        row[k] = multiplier(row[k], u[k]);
        Exactly<Width>{}.each_from(k + 1,
                                   [&](int j) { row[j] = subtract_product(row[j], row[k], u[j]); });
        panel.write_row(i, row, k);
        candidate.consider(row[min(k + 1, Width - 1)], i);
      });
    }
  }

  INLINE void exchange_rows(int count, NarrowView<T> column) const {
    T top[Width] = {}, displaced[Width] = {};
    Exactly<Width>{}.each_from(0, [&](int k) {
      if (k < count) top[k] = column(sources_[0][k], 0), displaced[k] = column(sources_[1][k], 0);
    });
    Exactly<Width>{}.each_from(0, [&](int k) {
      if (k < count) column(k, 0) = top[k], column(exchanges_[k], 0) = displaced[k];
    });
  }
};

// The same arithmetic, with each row in a thread's registers until it becomes a row of U. The rows
// stay with their threads, which note the position that the exchanges have given them.
template <class T, int Capacity, int Span>
struct Lu<T, Capacity, Span, true> {
  using Window = RegisterWindow<T, Capacity>;

  PivotSearch search;
  typename Window::Line u;

  INLINE void factor(NarrowView<T> a, int* pivots, char*) {
    Window row(a);
    int position = Block::rank() < a.rows ? Block::rank() : -1;
    row.each_step(a.columns, min(a.rows, a.columns), [&](int k, auto live) {
      PivotCandidate candidate = no_pivot;
      if (position >= k) candidate.consider(row.at[0], position);
      search.post(candidate);
      const int chosen = search.row();
      if (position == chosen) row.write(live, u), pivots[k] = chosen + 1;
      position = position == chosen ? k : position == k ? chosen : position;
      Block::sync();
      Block::each(0, a.columns, [&](int j) {
        if (j < k) swap_if(true, a(k, j), a(chosen, j));
        if (j >= k) a(k, j) = u.at[j - k];
      });
      const T l = multiplier(row.at[0], u.at[0]);
      if (position > k) a(position, k) = l;
      row.eliminate(live, l, u);
    });
    Block::sync();
  }
};

// Beyond this a second pass, by one block, would take far longer than the first.
constexpr int most_checked_pivots = 1024;

// Whether a pivot may be only the residue of fused multiply-adds, in a singular matrix `a`.
template <class T, class Matrix>
INLINE bool has_doubtful_pivot(const Matrix& a, NarrowView<T> lu, const int* pivots) {
  const int steps = min(lu.rows, lu.columns);
  bool doubtful = false;
  Block::each(0, steps, [&](int k) {
    const int origin = origin_of(k, steps, [&](int step) { return pivots[step] - 1; });
    doubtful |= is_doubtful(lu(k, k), k, [&](int j) { return a(origin, j); });
  });
  return Block::any(doubtful);
}

// Such a matrix is factored again with LAPACK's rounded products, which give it a zero pivot.
// Crout's order needs no panel, and writes each entry once.
template <class T>
INLINE void factor_with_rounded_products(NarrowView<T> a, int* pivots, PivotSearch& search) {
  const int m = a.rows, n = a.columns;
  const auto after_steps = [&](int steps, int i, int j) {
    T sum = a(i, j);
#pragma unroll 4
    for (int k = 0; k < steps; ++k) sum = subtract_rounded_product(sum, a(i, k), a(k, j));
    return sum;
  };
#pragma unroll 1
  for (int k = 0; k < min(m, n); ++k) {
    PivotCandidate candidate = no_pivot;
    Block::each(k, m, [&](int i) {
      const T entry = after_steps(k, i, k);
      a(i, k) = choose(k == m - 1 && k == n - 1 && is_residue(entry, a(i, k)), T{}, entry);
      candidate.consider(a(i, k), i);
    });
    search.post(candidate);
    const int chosen = search.row();
    if (Block::rank() == 0) pivots[k] = chosen + 1;
    Block::each(0, n, [&](int j) { swap_if(true, a(k, j), a(chosen, j)); });
    Block::sync();
    Block::each(k + 1, m, [&](int i) { a(i, k) = multiplier(a(i, k), a(k, k)); });
    Block::each(k + 1, n, [&](int j) { a(k, j) = after_steps(k, k, j); });
    Block::sync();
  }
}

}  // namespace xla_linalg::block
