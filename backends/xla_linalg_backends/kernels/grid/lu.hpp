// The steps of LU with partial pivoting that give a matrix one block.
#pragma once

#include "../block/lu.hpp"
#include "../launch/strict.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// Factors a panel, and makes its exchanges in all the other columns. Operand 0 is the matrix from
// the panel's first row down, which is row number 0, and operand 1 the panel's pivots.
//
// A thread has `Config::slots` rows in register windows. They stay with it, and it notes the
// positions that the exchanges give them. Each warp offers its best row before the winner is known,
// so that a step needs only one barrier.
template <class Config>
struct LuPanel : Kernel<Config, LuPanel<Config>> {
  using T = typename Config::T;
  static constexpr int width = Config::width;
  using Window = block::RegisterWindow<T, width>;

  struct Shared {
    block::PivotCandidate candidates[2][block::most_warps];
    typename Window::Line rows[2][block::most_warps];
    int sources[width];  // of the rows that end in the top square
  };

  static INLINE void compute(Task<Config> task, Shared& shared) {
    const auto a = task.operand(0);
    const auto pivots = task.template operand<int>(1);
    const int first = task.number(0), m = a.rows, n = pivots.columns;
    int* positions = take<int>(task.workspace, m);
    const auto panel = task.template allocate<width>(m, n);
    each_entry<width>(m, n, [&](int i, int j) { start_copy(panel(i, j), a(i, first + j)); });
    finish_copies();
    factor(panel, positions, shared, [&](int k, int row) { pivots(0, k) = first + row + 1; });
    Block::sync();
    each_entry<width>(m, n, [&](int i, int j) { a(positions[i], first + j) = panel(i, j); });
    exchange_rows(a, first, n, shared.sources, positions);
  }

 private:
  template <class Record>
  static INLINE void factor(Matrix<T> panel, int* positions, Shared& shared, Record record) {
    constexpr Exactly<Config::slots> slots{};
    Window rows[slots];
    int position[slots];  // negative past the last row
    slots.each_from(0, [&](int s) {
      const int i = Block::global_index(s);
      position[s] = i < panel.rows ? i : -1;
      Exactly<width>{}.each_from(0, [&](int j) {
        rows[s].at[j] = i < panel.rows && j < panel.columns ? panel(i, j) : T{};
      });
    });
    Window::each_step(panel.columns, panel.columns, [&](int k, auto live) {
      block::PivotCandidate best = block::no_pivot;
      slots.each_from(0, [&](int s) {
        if (position[s] >= k) best.consider(rows[s].at[0], position[s]);
      });
      best = best.best_in_warp();
      slots.each_from(0, [&](int s) {
        if (position[s] == best.row) rows[s].write(live, shared.rows[k % 2][Block::warp_index()]);
      });
      if (warp::lane() == 0) shared.candidates[k % 2][Block::warp_index()] = best;
      Block::sync();
      const auto offer = shared.candidates[k % 2][min(warp::lane(), block::warps() - 1)];
      best = offer.best_in_warp();
      const bool won = offer.row == best.row && offer.magnitude == best.magnitude;
      const auto& u = shared.rows[k % 2][Group<32>::first(won)];
      if (Block::rank() == 0) record(k, best.row);
      T l[slots];
      slots.each_from(0, [&](int s) {
        position[s] = position[s] == best.row ? k : position[s] == k ? best.row : position[s];
        // A row of U goes on shifting, and so gives up its entries one by one.
        l[s] = choose(position[s] > k, block::multiplier(rows[s].at[0], u.at[0]), T{});
        const T entry = choose(position[s] > k, l[s], rows[s].at[0]);
        if (position[s] >= 0) panel(Block::global_index(s), k) = entry;
      });
      slots.each_from(0, [&](int s) { rows[s].eliminate(live, l[s], u); });
    });
    slots.each_from(0, [&](int s) {
      const int i = Block::global_index(s);
      if (position[s] >= 0) positions[i] = position[s];
      if (position[s] >= 0 && position[s] < panel.columns) shared.sources[position[s]] = i;
    });
  }

  // A row from below the top square either ends in it or stays where it is. The lanes of a warp
  // share out the square's rows, and each moves `Config::chunk` columns at once.
  static INLINE void exchange_rows(Matrix<T> a, int first, int n, const int* sources,
                                   const int* positions) {
    using Piece = Chunk<T, Config::chunk>;
    constexpr Exactly < width<8 ? width : 8> own{};
    constexpr int groups = width / own, lanes = 32 / groups, columns = lanes * Config::chunk;
    const int group = warp::lane() / lanes;
    int source[own], target[own];
    own.each_from(0, [&](int s) {
      const int k = group * own + s;
      source[s] = k < n && sources[k] != k ? sources[k] : -1;
      target[s] = k < n && positions[k] >= n ? positions[k] : -1;
    });
#pragma unroll 1
    for (int left = Block::warp_index() * columns; left < a.columns - n;
         left += block::warps() * columns) {
      const int j = left + warp::lane() % lanes * Config::chunk;
      const bool exists = j < a.columns - n;
      const auto piece = [&](int i) -> Piece& {
        return *reinterpret_cast<Piece*>(a.entries + (i * a.down + (j < first ? j : j + n)));
      };
      Piece top[own] = {}, displaced[own] = {};
      own.each_from(0, [&](int s) {
        if (exists && source[s] >= 0) top[s] = piece(source[s]);
        if (exists && target[s] >= 0) displaced[s] = piece(group * own + s);
      });
      warp::sync();
      own.each_from(0, [&](int s) {
        if (exists && source[s] >= 0) piece(group * own + s) = top[s];
        if (exists && target[s] >= 0) piece(target[s]) = displaced[s];
      });
    }
  }
};

// Ends lu_factor as the block tier does. The operands are the factors, the pivots, the input, the
// severities and the failure codes. A strict call adds the sums of squares that `Load` has left.
template <class Config>
struct LuFinish : Kernel<Config, LuFinish<Config>> {
  using T = typename Config::T;

  struct Shared {
    BlockMaximum maximum;
    block::PivotSearch search;
    RealOf<T> sums[block::most_warps];
  };

  static INLINE void compute(Task<Config> task, Shared& shared) {
    const auto lu = task.operand(0);
    const auto a = task.input(2);
    const int steps = min(lu.rows, lu.columns);
    int* pivots = task.template operand<int>(1).entries;
    const int code = row_maximum(task.template operand<int>(3), 0, shared.maximum);
    task.report(4, code);
    if constexpr (Config::operands > 5) {
      const auto of_strips = task.template operand<RealOf<T>>(5);
      RealOf<T> squares = 0;
      Block::each(0, of_strips.columns, [&](int j) { squares += of_strips(0, j); });
      if (!has_pivots<T>(lu, squares, shared.sums) && code == 0) return task.report(4, steps + 7);
    }
    const bool is_checked = steps <= block::most_checked_pivots;
    if (code == 0 && !(is_checked && block::has_doubtful_pivot(a, lu, pivots))) return;
    Block::transfer(lu.rows, lu.columns, a,
                    [&](int i, int j, T x) { lu(i, j) = choose(code == 0, x, not_a_number<T>()); });
    Block::sync();
    if (code == 0) block::factor_with_rounded_products(lu, pivots, shared.search);
    if (code != 0) Block::each(0, steps, [&](int k) { pivots[k] = k + 1; });
  }
};

}  // namespace xla_linalg::grid
