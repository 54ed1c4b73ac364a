// The matrices of the grid tier, and the passes of a block over one.
#pragma once

#include "../group.hpp"
#include "../thread_warp/view.hpp"

namespace xla_linalg::grid {

// One of our own, whose offsets fit 32 bits. That halves the instructions for an address.
template <class T>
struct Matrix : NarrowView<T> {
  INLINE T& operator()(int i, int j) const {
    return this->entries[i * this->down + j * this->across];
  }

  INLINE Matrix transposed() const { return {NarrowView<T>::transposed()}; }

  INLINE Matrix from(int i, int j) const {
    return {{&(*this)(i, j), this->rows - i, this->columns - j, this->down, this->across}};
  }
};

// One that is only read, with any strides.
template <class T>
struct Input : View<T> {
  bool conjugated;

  INLINE T operator()(int i, int j) const {
    return conjugate_if(conjugated, View<T>::operator()(i, j));
  }
};

// Calls `visit(i, j)` for each entry of a matrix of up to `Width` columns, which must divide the
// number of threads. A thread keeps to one.
template <int Width, class Visit>
INLINE void each_entry(int rows, int columns, Visit visit) {
  const int j = unsigned(Block::rank()) % Width, step = Block::threads() / Width;
  if (j >= columns) return;
#pragma unroll 4
  for (int i = unsigned(Block::rank()) / Width; i < rows; i += step) visit(i, j);
}

// From global to shared memory.
template <class T>
INLINE void start_copy(T& to, const T& from) {
  warp::start_padded_copy<1>(&to, &from, 1);
}

// Collective, with a barrier at its end.
INLINE void finish_copies() {
  warp::finish_copies();
  Block::sync();
}

// The rows of one block, in a kernel that makes a pass over a matrix.
struct Strip {
  static constexpr int height = 16;
  int begin, end;

  static INLINE Strip of(int part, int rows) {
    return {part * height, min(part * height + height, rows)};
  }

  template <class Visit>
  INLINE void each_row_by_warps(Visit visit) const {
#pragma unroll 1
    for (int i = begin + Block::warp_index(); i < end; i += block::warps()) visit(i);
  }

  // Calls `store(i, j, load(i, j))` for each entry. Several loads come before their stores.
  template <class Load, class Store>
  INLINE void transfer(int columns, Load load, Store store) const {
    using Value = decltype(load(0, 0));
    constexpr Exactly<sizeof(Value) == 4 ? 8 : 4> depth{};
    each_row_by_warps([&](int i) {
#pragma unroll 1
      for (int j = warp::lane(); j < columns; j += 32 * depth) {
        Value values[depth.most];
        depth.each_from(0,
                        [&](int d) { values[d] = load(i, j + 32 * d < columns ? j + 32 * d : j); });
        depth.each_from(0, [&](int d) {
          if (j + 32 * d < columns) store(i, j + 32 * d, values[d]);
        });
      }
    });
  }
};

}  // namespace xla_linalg::grid
