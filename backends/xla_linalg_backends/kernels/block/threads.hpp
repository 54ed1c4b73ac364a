// How the threads of a block share a loop, and agree on a value.
#pragma once

#include "../launch/batch.hpp"

namespace xla_linalg::block {

INLINE int size() { return 32 * warps(); }
INLINE int warp_index() { return thread() / 32; }

// One value from each warp. A barrier must come between reading it and posting to it again.
struct Maximum {
  int posted[most_warps];

  INLINE void post(int value) {
    value = warp::maximum<32>(value);
    if (warp::lane() == 0) posted[warp_index()] = value;
  }

  // After a barrier.
  INLINE int of_warp() const { return posted[min(warp::lane(), warps() - 1)]; }
  INLINE int read() const { return warp::maximum<32>(of_warp()); }

  INLINE int of(int value) {
    post(value);
    sync();
    return read();
  }
};

// Calls `store(i, j, load(i, j))` for each entry, with neighbouring threads along a row. Several
// loads come before their stores, since the compiler must assume that the two overlap.
template <class Load, class Store>
INLINE void transfer(int rows, int columns, Load load, Store store, int rank = thread(),
                     int threads = size()) {
  using Value = decltype(load(0, 0));
  constexpr int depth = sizeof(Value) == 4 ? 8 : 4;
  if (columns == 0) return;
  const int row_step = threads / columns, column_step = threads % columns;
  const auto advance = [&](int& i, int& j) {
    j += column_step;
    const bool wraps = column_step != 0 && j >= columns;
    i += row_step + wraps;
    j -= wraps ? columns : 0;
  };
#pragma unroll 1
  for (int i = rank / columns, j = rank % columns; i < rows;) {
    Value values[depth] = {};  // Or a load that is skipped would keep its register throughout.
    int ahead_i = i, ahead_j = j;
#pragma unroll
    for (int d = 0; d < depth; ++d, advance(ahead_i, ahead_j)) {
      if (ahead_i < rows) values[d] = load(ahead_i, ahead_j);
    }
#pragma unroll
    for (int d = 0; d < depth; ++d, advance(i, j)) {
      if (i < rows) store(i, j, values[d]);
    }
  }
}

// Ends with a barrier. Returns whether every entry is finite.
template <class T, class Load>
INLINE bool copy_finite(int rows, int columns, Load load, OutputMatrix<T> target) {
  FiniteCheck<T> finite;
  transfer(rows, columns, load, [&](int i, int j, T value) {
    finite.add(value);
    target(i, j) = value;
  });
  return !any(!finite.passed());
}

template <class T>
INLINE void fill_with_nan(int rows, int columns, OutputMatrix<T> target) {
  const auto nan = [](int, int) { return not_a_number<T>(); };
  transfer(rows, columns, nan, [&](int i, int j, T value) { target(i, j) = value; });
}

INLINE void write_info(int* info, Index matrix, int code) {
  if (info != nullptr && thread() == 0) info[matrix] = code;
}

}  // namespace xla_linalg::block
