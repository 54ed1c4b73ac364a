// The lanes that share one matrix: a power of two, from a single thread to a warp.
#pragma once

#include "scalar/arithmetic.hpp"
#include "scalar/size.hpp"

namespace xla_linalg {

// All lanes of the warp must make a collective call together, whichever group they are in.
template <int Size>
struct Group {
  static constexpr int size = Size;
  static constexpr int per_warp = 32 / Size;

  static INLINE int rank() { return warp::lane() % Size; }
  static INLINE int index() { return warp::lane() / Size; }

  // Rows and columns are distributed over the lanes in turn. This is the one in a lane's given
  // slot.
  static INLINE int global_index(int slot) { return slot * Size + rank(); }

  template <int N>
  static INLINE Exactly<ceil_div(N, Size)> slots(Exactly<N>) {
    return {};
  }

  // Whether that slot is in use when N are distributed. Only the last needs a test at run time.
  template <int N>
  static INLINE bool holds(int slot) {
    return (slot + 1) * Size <= N || global_index(slot) < N;
  }

  static INLINE void sync() {
    if constexpr (Size > 1) warp::sync();
  }

  template <class T>
  static INLINE T broadcast(T value, int source) {
    if constexpr (Size == 1) {
      return value;
    } else {
      return map_parts(value, [=](RealOf<T> part) { return warp::shuffle<Size>(part, source); });
    }
  }

  static INLINE int maximum(int value) {
    if constexpr (Size > 1) value = warp::maximum<Size>(value);
    return value;
  }

  static INLINE bool all(bool vote) { return maximum(!vote) == 0; }
  static INLINE bool any_in_warp(bool vote) { return warp::ballot(vote) != 0; }

  // The rank of the first lane that votes yes.
  static INLINE int first(bool vote) {
    if constexpr (Size == 1) {
      return 0;
    } else {
      return lowest_one(warp::ballot(vote) >> (index() * Size));
    }
  }

  template <class T, class Combine>
  static INLINE T reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = Size / 2; distance > 0; distance /= 2) {
      value = combine(value, broadcast(value, rank() ^ distance));
    }
    return value;
  }

  template <class T>
  static INLINE T sum(T value) {
    return reduce(value, [](T a, T b) { return add(a, b); });
  }
};

}  // namespace xla_linalg
