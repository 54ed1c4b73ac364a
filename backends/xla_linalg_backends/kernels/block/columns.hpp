// How the threads of a block share the columns of a matrix.
#pragma once

#include "../group.hpp"

namespace xla_linalg::block {

// A thread's slice of `Span` columns: every `parts`-th row, from row `part`. When columns are few,
// several lanes of a warp share each. A greater span reads a panel less often for the same work.
template <int Span>
struct ColumnSlice {
  int first, lanes;  // its columns lie `lanes` apart
  int columns;       // of the matrix
  int part, parts;

  // Past the last column a thread repeats that one, and must not write.
  INLINE bool exists(int s) const { return first + s * lanes < columns; }
  INLINE int j(int s) const { return min(first + s * lanes, columns - 1); }
  INLINE bool writes(int s) const { return exists(s) && part == 0; }  // for all that share it

  // Collective in the warp. Sums over the lanes that share a column.
  template <class T, int N>
  INLINE void sum(T (&values)[N]) const {
    for (int distance = lanes; distance < 32; distance *= 2) {
      Exactly<N>{}.each_from(0, [&](int k) {
        values[k] = add(values[k], Group<32>::broadcast(values[k], warp::lane() ^ distance));
      });
    }
  }

  // Calls `visit(i, entries, inside)` for this slice's rows from `begin` to `end`, and with zeros
  // for a few more that are not inside. The next loads are in flight while it works.
  template <class Matrix, class Visit>
  INLINE void each_row(const Matrix& matrix, int begin, int end, Visit visit) const {
    using T = decltype(conjugate(matrix(0, 0)));
    constexpr int depth = Span * sizeof(T) >= 16 ? 2 : 4;
    if (begin >= end) return;
    T now[depth][Span], next[depth][Span];
    const auto load = [&](int i) {
#pragma unroll
      for (int d = 0; d < depth; ++d) {
#pragma unroll
        for (int s = 0; s < Span; ++s) {
          next[d][s] = {};
          if (exists(s) && i + d * parts < end) next[d][s] = matrix(i + d * parts, j(s));
        }
      }
    };
    load(begin + part);
#pragma unroll 1
    for (int i = begin + part; i < end; i += depth * parts) {
#pragma unroll
      for (int k = 0; k < depth * Span; ++k) now[k / Span][k % Span] = next[k / Span][k % Span];
      // The branch keeps the compiler from moving these loads behind the work.
      if (i + depth * parts < end) load(i + depth * parts);
#pragma unroll
      for (int d = 0; d < depth; ++d) {
        visit(min(i + d * parts, end - 1), now[d], i + d * parts < end);
      }
    }
  }
};

// Calls `visit(slice)` on whole warps, until the slices cover the matrix.
template <int Span, class Visit>
INLINE void each_column_slice(int columns, Visit visit) {
  int shift = 5;  // of the number of lanes that lie along a row
  while (shift > 0 && (Span * warps() << (shift - 1)) >= columns) --shift;
  const int lanes = 1 << shift, lane = warp::lane();
#pragma unroll 1
  for (int j = Span * Block::warp_index() << shift; j < columns; j += Span * warps() << shift) {
    visit(ColumnSlice<Span>{j + (lane & (lanes - 1)), lanes, columns, lane >> shift, 32 >> shift});
  }
}

}  // namespace xla_linalg::block
