// The part of some rows or columns that a factorisation has yet to reach, in a thread's registers.
//
// Registers cannot be indexed at run time, and a loop over the steps that is unrolled takes seconds
// to compile for each size. So each step drops the first entry and shifts the others down, which
// costs nothing, since a multiply-add may write to any register. Every step then runs the same
// code, and one kernel serves all sizes up to `Capacity`.
#pragma once

#include "../group.hpp"
#include "../thread_warp/view.hpp"

namespace xla_linalg::block {

// Thread t has line t, which is a row or a column. Past the last line it repeats that one. Past a
// line's end there are zeros at first.
template <class T, int Capacity>
struct RegisterWindow {
  // A line in shared memory, which every thread reads in the widest loads.
  struct alignas(16) Line {
    T at[Capacity];
  };

  T at[Capacity];

  RegisterWindow() = default;

  // The lines are the rows of x.
  INLINE explicit RegisterWindow(NarrowView<T> x) {
    const T* entry = &x(min(Block::rank(), x.rows - 1), 0);
#pragma unroll
    for (int k = 0; k < Capacity; ++k, entry += x.across) at[k] = k < x.columns ? *entry : T{};
  }

  // Calls `step(k, live)` for each k below `steps`. `live` is a constant that covers the
  // `length - k` entries that are left. It falls by eight at a time.
  template <int Live = Capacity, class Step>
  static INLINE void each_step(int length, int steps, Step step, int k = 0) {
#pragma unroll 1
    for (; k < min(steps, length - (Live - 8)); ++k) step(k, Exactly<Live>{});
    if constexpr (Live > 8) each_step<Live - 8>(length, steps, step, k);
  }

  template <int Live>
  INLINE void write(Exactly<Live> live, Line& line) const {
    live.each_from(0, [&](int k) { line.at[k] = at[k]; });
  }

  // Subtracts a multiple of v from the line, and shifts it.
  template <int Live>
  INLINE void eliminate(Exactly<Live> live, T multiplier, const Line& v) {
    live.each_from(1, [&](int k) { at[k - 1] = subtract_product(at[k], multiplier, v.at[k]); });
    at[Live - 1] = {};
  }
};

// As `Threads::transfer`. With `ByColumns` a thread takes whole columns and may repeat their last
// entry, in a quarter of the instructions. That suits a block with a thread for each line.
template <class Threads, bool ByColumns, bool FromShared = false, class Load, class Store>
INLINE void transfer(int rows, int columns, Load load, Store store) {
  if constexpr (!ByColumns)
    return Threads::template transfer<FromShared>(rows, columns, load, store);
  using Value = decltype(load(0, 0));
  constexpr Exactly<sizeof(Value) == 4 ? 16 : 8> depth{};
  Threads::each(0, columns, [&](int j) {
#pragma unroll 1
    for (int i = 0; i < rows; i += depth.most) {
      Value values[depth.most];
      depth.each_from(0, [&](int d) { values[d] = load(min(i + d, rows - 1), j); });
      depth.each_from(0, [&](int d) { store(min(i + d, rows - 1), j, values[d]); });
    }
  });
}

}  // namespace xla_linalg::block
