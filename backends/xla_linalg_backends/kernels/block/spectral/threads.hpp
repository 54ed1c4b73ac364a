// The threads that share a matrix in memory: part of a warp, or a whole block.
#pragma once

#include "../threads.hpp"

namespace xla_linalg::block {

// A team of 32 lanes takes in all the warps of its block. Narrower teams share a block of one warp,
// so they must make their collective calls together.
template <int Lanes, bool IsBlock = Lanes == 32>
struct Team {
  using Warp = Group<Lanes>;  // the team's part of a warp
  static constexpr bool is_block = IsBlock;

  // What the warps of a block tell each other. A barrier must come between two uses of one.
  template <class Real>
  struct Shared {
    block::Maximum exponents;
    Real sums[block::most_warps];
  };

  static INLINE int size() { return is_block ? block::size() : Lanes; }
  static INLINE int rank() { return is_block ? block::thread() : Warp::rank(); }
  static INLINE bool has_several_warps() { return is_block && block::warps() > 1; }
  static INLINE void sync() { is_block ? block::sync() : warp::sync(); }

  static INLINE bool any(bool vote) { return is_block ? block::any(vote) : !Warp::all(!vote); }

  static INLINE int maximum(int value, block::Maximum& posted) {
    return has_several_warps() ? posted.of(value) : Warp::maximum(value);
  }

  template <class Real>
  static INLINE Real sum(Real value, Real* posted) {
    value = Warp::sum(value);
    if (!has_several_warps()) return value;
    if (warp::lane() == 0) posted[block::warp_index()] = value;
    sync();
    value = 0;
#pragma unroll 4
    for (int w = 0; w < block::warps(); ++w) value += posted[w];
    return value;
  }

  // Of all the teams that make their calls together.
  static INLINE bool any_thread(bool vote) {
    return is_block ? block::any(vote) : warp::ballot(vote) != 0;
  }

  // Visits this thread's share of the indices from `begin` to `end`.
  template <class Visit>
  static INLINE void each(int begin, int end, Visit visit) {
#pragma unroll 1
    for (int i = begin + rank(); i < end; i += size()) visit(i);
  }

  // The same for a matrix, with neighbouring threads down a column.
  template <class Visit>
  static INLINE void each_entry(int rows, int columns, Visit visit) {
    if (rows == 0) return;
    const int down = size() % rows, across = size() / rows;
#pragma unroll 1
    for (int i = rank() % rows, j = rank() / rows; j < columns;) {
      visit(i, j);
      i += down, j += across;
      if (i >= rows) i -= rows, ++j;
    }
  }

  template <class Load, class Store>
  static INLINE void transfer(int rows, int columns, Load load, Store store) {
    block::transfer(rows, columns, load, store, rank(), size());
  }
};

// Calls `store(i, load(i))` for i = begin, begin + step and so on, with `Depth` loads in flight.
// From shared memory the last few come in smaller sets. A wait for global memory costs far more
// than idle loads do.
template <bool Resident, int Depth, class Load, class Store>
INLINE void stream(int begin, int end, int step, Load load, Store store) {
  int i = begin;
#pragma unroll 1
  for (; i + Resident * (Depth - 1) * step < end; i += Depth * step) {
    decltype(load(0)) values[Depth] = {};
#pragma unroll
    for (int d = 0; d < Depth; ++d) {
      if (Resident || i + d * step < end) values[d] = load(i + d * step);
    }
#pragma unroll
    for (int d = 0; d < Depth; ++d) {
      if (Resident || i + d * step < end) store(i + d * step, values[d]);
    }
  }
  if constexpr (Resident && Depth > 1) stream<true, 1>(i, end, step, load, store);
}

}  // namespace xla_linalg::block
