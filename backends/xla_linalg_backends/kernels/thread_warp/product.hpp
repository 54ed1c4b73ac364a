// Products of fragments. Every lane reads all of the right factor: from shared memory in chunks,
// or from a cyclic layout by a shuffle for each entry.
#pragma once

#include "../fragment.hpp"

namespace xla_linalg {

// Collective. sum + a b
template <class T, int M, int K, int N, class Group, class Owners, Layout Kind>
INLINE Fragment<T, M, N, Group> product(const Fragment<T, M, K, Group>& a,
                                        const Fragment<T, K, N, Owners, Kind>& b,
                                        Fragment<T, M, N, Group> sum = {}) {
  a.columns.each_from(0, [&](int k) {
    T row[N];
    b.read_row(k, row);
    sum.each_index(
        [&](int r, int j) { sum.at[r][j] = add_product(sum.at[r][j], a.at[r][k], row[j]); });
  });
  return sum;
}

}  // namespace xla_linalg
