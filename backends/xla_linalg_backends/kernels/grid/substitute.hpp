// Forward substitution with a triangle of up to `Config::width` rows, a thread to a column.
#pragma once

#include "../scalar/division.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// The operands are the right-hand sides and the triangle, whose diagonal is taken for ones if
// number 0 says so. A third operand is a column that holds the inverses of the diagonal. With
// `Config::staged` the columns are contiguous, and pass through shared memory.
template <class Config>
struct Substitute : Kernel<Config, Substitute<Config>> {
  using T = typename Config::T;
  static constexpr int width = Config::width;
  using Window = block::RegisterWindow<T, width>;

  struct Shared {
    Divisor<T> divisors[width];
  };

  static INLINE void compute(Task<Config> task, Shared& shared) {
    auto* lines = take<typename Window::Line>(task.workspace, width);
    // A conjugated triangle is read as it lies, and solves for the conjugates.
    const bool conjugated = task.input(1).conjugated;
    start_load(task.operand(1), lines);
    Matrix<T> sides = task.operand(0).from(0, task.part * Block::threads()).transposed();
    sides.rows = min(sides.rows, Block::threads());
    const int n = sides.columns;
    const Matrix<T> x = Config::staged ? task.template allocate<width>(sides.rows, n) : sides;
    const auto inverses = task.input(2);
    const int rank = Block::rank();
    T diagonal = from_real<T>(1);
    if (rank < n && !task.number(0))
      diagonal = inverses.rows ? inverses(rank, 0) : task.input(1)(rank, rank);
    if constexpr (Config::staged) copy_to_shared<width>(sides, x);
    Window own(x);
    Exactly<width>{}.each_from(0, [&](int k) { own.at[k] = conjugate_if(conjugated, own.at[k]); });
    diagonal = conjugate_if(conjugated, diagonal);
    if (rank < n)
      shared.divisors[rank] = inverses.rows ? Divisor<T>{diagonal, 1} : Divisor<T>::of(diagonal);
    warp::finish_copies();
    Block::sync();
    T* unknown = &x(rank, 0);
    Window::each_step(n, n, [&](int k, auto live) {
      const T value = shared.divisors[k].divide(own.at[0]);
      if (rank < x.rows) *unknown = conjugate_if(conjugated, value);
      unknown += x.across;
      own.eliminate(live, value, lines[k]);
    });
    if constexpr (Config::staged) {
      Block::sync();
      each_entry<width>(x.rows, n, [&](int i, int j) { sides(i, j) = x(i, j); });
    }
  }

 private:
  // Line k gets column k from the diagonal down, and then zeros.
  static INLINE void start_load(Matrix<T> l, typename Window::Line* lines) {
    const bool by_columns = l.down == 1 || l.down == -1;
    each_entry<width>(width, width, [&](int i, int k) {
      swap_if(by_columns, i, k);
      warp::start_padded_copy<1>(&lines[k].at[(i - k) & (width - 1)], &l(i, k),
                                 k < i && i < l.rows);
    });
  }
};

}  // namespace xla_linalg::grid
