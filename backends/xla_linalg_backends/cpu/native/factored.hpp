// Fragments of packs as a kernel's operands.
#pragma once

#include "elementary/logarithm.hpp"
#include "conditioning.hpp"
#include "crout.hpp"
#include "operands.hpp"

namespace xla_linalg {

// Sets a fragment's size, and returns a view of it.
template <class T, int Rows, int Columns, Layout Kind>
View<T> resized(Fragment<T, Rows, Columns, Thread, Kind>& x, int rows, int columns) {
  x.resize(rows, columns);
  return {x.at[0], rows, columns, x.by_rows ? x.length : 1, x.by_rows ? 1 : x.length};
}

// The LU factors of input 0.
template <class T, int N>
struct TileLu : Lu<T, N, Thread> {
  TileLu(const Task& task, int n)
      : input(task, 0, resized(this->matrix, n, n)), strict(task.job.strict) {}

  // Returns false, and keeps its factors, if the tile has the same matrices as the last.
  ROUTINE bool update(const TileOf<T>& tile) {
    if (!input.load_if_new(tile)) return false;
    if (strict) input_squared_norm = squared_norm(this->matrix);
    if (strict == by_condition) input_norm = one_norm(resized(this->matrix, order(), order()));
    factor();
    return true;
  }

  INLINE int order() const { return this->matrix.rows; }

  ROUTINE void factor() { Crout<T, N>(*this).factor(); }

  // Call it before a solve.
  INLINE void prepare_divisors() {
    Factors<T, N, Thread>::prepare_divisors(Crout<T, N>::divides ? 0 : this->matrix.rows - 1);
  }

  // Adds the code that a `strict` job gives a small pivot.
  INLINE Ints with_small_pivots(Ints codes) const {
    if (!strict) return codes;
    Mask passed = true;
    this->matrix.rows.each_from(0, [&](int k) {
      passed = passed &&
               squared_modulus(this->pivots[k]) * most_squared_condition<T> > input_squared_norm;
    });
    return flagged_unless(passed, codes, this->matrix.rows);
  }

  // The same for a job that is strict `by_condition`. The inverse's columns may be in any order.
  INLINE Ints with_large_inverse(View<T> inverse, Ints codes) const {
    return flagged_unless(input_norm * one_norm(inverse) < most_condition<T>, codes, order());
  }

  Input<T> input;
  Index strict;
  RealOf<T> input_squared_norm, input_norm;  // of a strict job
};

}  // namespace xla_linalg
