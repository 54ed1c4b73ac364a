// Fragments of packs as a kernel's operands.
#pragma once

#include "elementary/logarithm.hpp"
#include "kernels/thread_warp/lu.hpp"
#include "operands.hpp"

namespace xla_linalg {

// One more than cpu/tuning.py's largest order: an odd row length spreads a column over the cache.
constexpr int any_order = at_most(97);

// Sets a fragment's size, and returns a view of it.
template <class T, int Rows, int Columns, Layout Kind>
View<T> resized(Fragment<T, Rows, Columns, Thread, Kind>& x, int rows, int columns) {
  x.resize(rows, columns);
  return {x.at[0], rows, columns, x.by_rows ? x.length : 1, x.by_rows ? 1 : x.length};
}

// The LU factors of input 0.
template <class T, int N>
struct TileLu : Lu<T, N, Thread> {
  TileLu(const Task& task, int n) : input(task, 0, resized(this->matrix, n, n)) {}

  // Returns false, and keeps its factors, if the tile has the same matrices as the last.
  ROUTINE bool update(const TileOf<T>& tile) {
    if (!input.load_if_new(tile)) return false;
    this->factor_in_place();
    return true;
  }

  Input<T> input;
};

}  // namespace xla_linalg
