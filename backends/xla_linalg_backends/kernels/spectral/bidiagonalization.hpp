// Golub and Kahan's reduction of a matrix in memory to a real bidiagonal, by a thread or a group.
#pragma once

#include "../thread_warp/reflector.hpp"
#include "../thread_warp/view.hpp"

namespace xla_linalg {

// `a` is not wide. `eliminate(x)` makes the reflector of x's first column, leaves its vector there
// and applies it to the other columns. `on_left(k, tau)` follows each that acts on the rows, and
// `record(k, of_column, of_row)` each step.
template <class T, class Eliminate, class OnLeft, class Record>
INLINE void bidiagonalize(View<T> a, Eliminate eliminate, OnLeft on_left, Record record) {
#pragma unroll 1
  for (int k = 0; k < a.columns; ++k) {
    const Reflector<T> of_column = eliminate(a.from(k, k));
    on_left(k, of_column.tau);
    const bool has_row = k + 1 < a.columns;
    record(k, of_column, has_row ? eliminate(a.from(k, k + 1).transposed()) : Reflector<T>{});
  }
}

}  // namespace xla_linalg
