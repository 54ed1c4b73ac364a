// A team finds the scales of a Hermitian matrix's rows, and sorts by them.
#pragma once

#include "../../thread_warp/graded/grading.hpp"

namespace xla_linalg {

// Collective, and ends with a barrier. Lists the indices by rising key, and equal keys by index.
template <class Threads, class Real>
INLINE void sort_indices(const Real* keys, int* order, int n) {
  Threads::each(0, n, [&](int k) {
    int place = 0;
#pragma unroll 1
    for (int i = 0; i < n; ++i) place += i < k ? keys[i] <= keys[k] : keys[i] < keys[k];
    order[place] = k;
  });
  Threads::sync();
}

// Collective, and ends with a barrier. Gives each row's `row_scale`, and returns the largest entry.
template <class Threads, class Real, class Entry>
INLINE Real find_row_scales(Entry entry, Real* scales, int n) {
  Threads::each(0, n, [&](int i) {
    Real row = 0;
#pragma unroll 1
    for (int j = 0; j < n; ++j) row = max(row, largest_part(entry(i, j)));
    scales[i] = row;
  });
  Threads::sync();
  Real largest = 0;
#pragma unroll 1
  for (int i = 0; i < n; ++i) largest = max(largest, scales[i]);
  Threads::sync();
  Threads::each(0, n,
                [&](int i) { scales[i] = row_scale(real_part(entry(i, i)), scales[i], largest); });
  Threads::sync();
  return largest;
}

}  // namespace xla_linalg
