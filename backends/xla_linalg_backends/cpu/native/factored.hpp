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
      : input(task, 0, resized(this->matrix, n, n)), is_strict(task.job.strict) {}

  // Returns false, and keeps its factors, if the tile has the same matrices as the last.
  ROUTINE bool update(const TileOf<T>& tile) {
    if (!input.load_if_new(tile)) return false;
    if (is_strict) input_squared_norm = squared_norm(this->matrix);
    factor();
    return true;
  }

  ROUTINE void factor() { Crout<T, N>(*this).factor(); }

  // Call it before a solve.
  INLINE void prepare_divisors() {
    Factors<T, N, Thread>::prepare_divisors(Crout<T, N>::divides ? 0 : this->matrix.rows - 1);
  }

  // Adds the code that a `strict` job gives a small pivot.
  INLINE Ints with_small_pivots(Ints codes) const {
    if (!is_strict) return codes;
    Mask passed = true;
    this->matrix.rows.each_from(0, [&](int k) {
      passed = passed &&
               squared_modulus(this->pivots[k]) * most_squared_condition<T> > input_squared_norm;
    });
    return flagged_unless(passed, codes, this->matrix.rows);
  }

  Input<T> input;
  bool is_strict;
  RealOf<T> input_squared_norm;  // of a strict job
};

}  // namespace xla_linalg
