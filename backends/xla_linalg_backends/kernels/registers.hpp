// A small matrix in one thread's registers, as the algorithms of serial/ take it.
#pragma once

#include "serial/view.hpp"
#include "tile.hpp"

namespace xla_linalg {

template <class T, int Rows, int Columns>
struct Registers {
  T entries[Rows * Columns + (Rows * Columns == 0)];

  INLINE View<T> view() { return {entries, Rows, Columns, 1, Rows}; }
};

using ThreadShare = WarpShare<1, 1>;

template <class T, int Rows, int Columns>
using ThreadTile = Tile<T, Rows, Columns, ThreadShare>;

// Collective, as is the next.
template <class Access, class T, int Rows, int Columns, class Arguments>
INLINE void load_through(ThreadTile<T, Rows, Columns>& tile, const Arguments& arguments,
                         const ThreadShare& share, View<T> x) {
  tile.template start_load<Access>(arguments, 0, share);
  warp::finish_copies();
#pragma unroll
  for (int i = 0; i < Rows; ++i) {
    T row[Columns];
    tile.read_row(ThreadShare::slot(0), i, row);
#pragma unroll
    for (int j = 0; j < Columns; ++j) x(i, j) = row[j];
  }
}

// Gives an output `entry(i, j)`, or NaN if the failure code is not zero.
template <class T, int Rows, int Columns, class Entry>
INLINE void store_through(ThreadTile<T, Rows, Columns>& tile, void* output,
                          const ThreadShare& share, int code, Entry entry) {
  warp::sync();  // The tiles overlap.
#pragma unroll
  for (int i = 0; i < Rows; ++i) {
    T row[Columns];
#pragma unroll
    for (int j = 0; j < Columns; ++j) row[j] = choose(code == 0, entry(i, j), not_a_number<T>());
    tile.write_row(ThreadShare::slot(0), i, row);
  }
  tile.store(output, share);
}

}  // namespace xla_linalg
