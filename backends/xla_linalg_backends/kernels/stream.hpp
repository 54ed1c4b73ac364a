// A thread's loop along a row or column in memory, with several loads in flight.
#pragma once

namespace xla_linalg {

// Calls `store(i, load(i))` for i = begin, begin + step and so on, with `Depth` loads in flight.
// The last few come in smaller sets. With a test on each load instead, the compiler would put it
// beside its use, where it waits for the one before.
template <bool Resident, int Depth, class Load, class Store>
INLINE void stream(int begin, int end, int step, Load load, Store store) {
  int i = begin;
#pragma unroll 1
  for (; i + (Depth - 1) * step < end; i += Depth * step) {
    decltype(load(0)) values[Depth];
#pragma unroll
    for (int d = 0; d < Depth; ++d) values[d] = load(i + d * step);
#pragma unroll
    for (int d = 0; d < Depth; ++d) store(i + d * step, values[d]);
  }
  if constexpr (Depth > 1) stream<Resident, Resident ? 1 : Depth / 2>(i, end, step, load, store);
}

// Calls `store(i, entries(i), extra(i))` likewise, for a matrix of T. `extra` reads shared memory,
// which is worth doing early only if the matrix is `Resident` there too.
template <class T, bool Resident, class Entries, class Extra, class Store>
INLINE void stream_entries(int begin, int end, int step, Entries entries, Extra extra,
                           Store store) {
  struct Both {
    decltype(entries(0)) entry;
    decltype(extra(0)) other;
  };
  constexpr int bytes = sizeof(Both::entry);
  constexpr int from_shared = bytes > sizeof(T) ? 2 : 4;
  constexpr int from_global = bytes == 4 ? 12 : sizeof(T) == 16 ? 4 : 8;
  constexpr int depth = Resident ? from_shared : from_global;
  stream<Resident, depth>(
      begin, end, step, [&](int i) { return Both{entries(i), extra(Resident ? i : begin)}; },
      [&](int i, Both x) { store(i, x.entry, Resident ? x.other : extra(i)); });
}

}  // namespace xla_linalg
