// Forward substitution with a triangle of up to `Config::width` rows, a thread to a column.
#pragma once

#include "../scalar/division.hpp"
#include "task.hpp"

namespace xla_linalg::grid {

// The operands are the right-hand sides and the triangle, whose diagonal is taken for ones if
// number 0 says so. A third operand is a column that holds the inverses of the diagonal.
template <class Config>
struct Substitute : Kernel<Config, Substitute<Config>> {
  using T = typename Config::T;
  static constexpr Exactly<Config::width> width{};
  using Window = block::RegisterWindow<T, width>;

  struct Shared {
    Divisor<T> divisors[width];
  };

  static INLINE void compute(Task<Config> task, Shared& shared) {
    // Line k is column k, from the diagonal down.
    auto* lines = take<typename Window::Line>(task.workspace, width);
    const auto l = task.operand(1);
    const int n = l.rows, own = Block::rank();
    each_entry<width>(n, n, [&](int i, int k) {
      swap_if(l.down == 1 || l.down == -1, i, k);
      if (k < i) start_copy(lines[k].at[i - k], l(i, k));
    });
    const auto inverses = task.input(2);
    T diagonal = from_real<T>(1);
    // A conjugated triangle is read as it lies, and solves for the conjugates.
    const bool conjugated = task.input(1).conjugated;
    if (own < n && !task.number(0)) {
      diagonal = inverses.rows ? conjugate_if(conjugated, inverses(own, 0)) : l(own, own);
    }
    const auto x = task.operand(0).from(0, task.part * Block::threads()).transposed();
    Window column(x);
    width.each_from(0, [&](int k) { column.at[k] = conjugate_if(conjugated, column.at[k]); });
    if (own < n) {
      shared.divisors[own] = inverses.rows ? Divisor<T>{diagonal, 1} : Divisor<T>::of(diagonal);
    }
    finish_copies();
    Divisor<T> divisor = shared.divisors[0];
    Window::each_step(n, n, [&](int k, auto live) {
      const T unknown = divisor.divide(column.at[0]);
      divisor = shared.divisors[min(k + 1, n - 1)];  // The next step need not wait for it.
      if (own < x.rows) x(own, k) = conjugate_if(conjugated, unknown);
      column.eliminate(live, unknown, lines[k]);
    });
  }
};

}  // namespace xla_linalg::grid
