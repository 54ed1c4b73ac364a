// Three ways to sort: in registers, to a list of indices, and to LAPACK's list of interchanges.
#pragma once

#include "../group.hpp"
#include "../thread_warp/view.hpp"

namespace xla_linalg {

// Batcher's merge exchange, for one thread. Its comparisons do not depend on the values, so it
// unrolls. `exchange(i, j, where)` follows each swap.
template <bool Ascending, class Real, class Exchange>
INLINE void sort_by_network(Real* keys, int n, Exchange exchange) {
  constexpr int most_merges = is_pack<Real> ? 7 : 5;  // for 128 keys, or 32
#pragma unroll
  for (int merge = 0; merge < most_merges; ++merge) {
#pragma unroll
    for (int stage = most_merges - 1; stage >= 0; --stage) {
      const int run = 1 << merge, gap = 1 << stage;
      if (run >= n || gap > run) continue;
#pragma unroll
      for (int i = 0; i < n; ++i) {
        const int j = i + gap;
        if (j >= n || (i & gap) != (gap == run ? 0 : gap) || (i ^ j) >= 2 * run) continue;
        const BoolOf<Real> reversed = Ascending ? keys[i] > keys[j] : keys[i] < keys[j];
        swap_if(reversed, keys[i], keys[j]);
        exchange(i, j, reversed);
      }
    }
  }
}

template <class T>
INLINE void swap_columns_if(BoolOf<T> condition, View<T> x, int p, int q) {
#pragma unroll
  for (int i = 0; i < x.rows; ++i) swap_if(condition, x(i, p), x(i, q));
}

// Collective, and ends with a barrier. Lists the indices by rising `key(i)`, and is stable.
template <class Threads, class Key>
INLINE void argsort(Key key, int* order, int n) {
  Threads::each(0, n, [&](int k) {
    const auto own = key(k);
    int position = 0;
#pragma unroll 4
    for (int i = 0; i < n; ++i) position += i < k ? key(i) <= own : key(i) < own;
    order[position] = k;
  });
  Threads::sync();
}

// The largest of `least` and each `value(i)`. Each warp of a block finds it, so it needs no
// barrier.
template <class Threads, class Int, class Value>
INLINE Int maximum_over(Int least, int begin, int end, Value value) {
  Threads::Warp::each(begin, end, [&](int i) { least = max(least, value(i)); });
  return Threads::Warp::maximum(least);
}

// A maximum tells where it was found if these low bits of each value hold its index.
constexpr int index_mask = (1 << 14) - 1;

// Calls `visit(i, where)` for each i that `index` equals in some matrix of a pack.
template <class Int, class Visit>
INLINE void for_index(Int index, int begin, int end, Visit visit) {
  if constexpr (is_pack<Int>) {
    for (int i = begin; i < end; ++i) {
      if (any(index == i)) visit(i, index == i);
    }
  } else {
    visit(index, true);
  }
}

// Collective, with a barrier at each end. A selection sort, which brings the `count` greatest of n
// keys to the front. Step k swaps key k with key `pivots[k]`.
template <class Threads, class Key, class Pivot>
INLINE void find_pivots(Key* keys, int n, Pivot* pivots, int count) {
  Threads::sync();
#pragma unroll 1
  for (int k = 0; k < count && Threads::rank() == 0; ++k) {
    Key greatest = keys[k];
    Pivot pivot = k;
#pragma unroll 1
    for (int i = k + 1; i < n; ++i) {
      pivot = choose(keys[i] > greatest, Pivot(i), pivot);
      greatest = max(greatest, keys[i]);
    }
    for_index(pivot, k, n, [&](int i, auto where) { swap_if(where, keys[k], keys[i]); });
    pivots[k] = pivot;
  }
  Threads::sync();
}

// Collective, and ends with a barrier. Makes those swaps in the rows of x, or undoes them.
template <class Threads, class T, class Pivot>
INLINE void swap_rows(View<T> x, const Pivot* pivots, int count, bool undo = false) {
#pragma unroll 1
  for (int step = 0; step < count; ++step) {
    const int k = undo ? count - 1 - step : step;
    for_index(pivots[k], k + 1, x.rows, [&](int i, auto where) {
      Threads::each(0, x.columns, [&](int j) { swap_if(where, x(k, j), x(i, j)); });
    });
  }
  Threads::sync();
}

}  // namespace xla_linalg
