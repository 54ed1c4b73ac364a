// What every generated program uses: loops, indices and shared memory. See cuda/fused/writer.py.
#pragma once

#include "../launch/shared_tile.hpp"
#include "complex_functions.hpp"

// After unrolling, the index is a constant, so the arrays that it picks from stay in registers.
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < count; ++i)
// Here it is hidden, or the optimiser would take long to rewrite each address that depends on it.
#define ROLLED(i, count) \
  _Pragma("unroll 1") for (int t = 0; t < count; ++t) if (const int i = opaque(t) % count; true)
// The warps of a block take turns, where they all work on one problem.
#define SHARED_OUT(i, count) \
  _Pragma("unroll 1") for (int i = Block::warp_index(); i < count; i += block::warps())

// Declares what a routine returns, which may be a failure code that nothing reads.
#define RESULT [[maybe_unused]] auto

namespace xla_linalg {

template <int Lanes>
struct LanesOnly {
  static constexpr int lanes = Lanes;
};

// One value of each of a warp's problems, in shared memory.
template <class T, int Rows, int Columns, class Lanes>
using Tile = SharedTile<LanesOnly<Lanes::size>, Rows, Columns, T>;

// The generator has planned the warp's shared memory. Here the compiler checks its sizes.
template <class Object, int Offset, int Bytes, class Shared>
INLINE Object& placed(Shared& shared) {
  static_assert(sizeof(Object) <= Bytes && Offset + Bytes <= sizeof(Shared) && Offset % 16 == 0);
  return *reinterpret_cast<Object*>(shared.bytes + Offset);
}

// This lane's index in a slot, along an axis of extent N. A slot past the end stands for the first.
template <class Lanes, int N>
INLINE int own(int slot) {
  return Lanes::template holds<N>(slot) ? Lanes::global_index(slot) : 0;
}

// An index that is out of range on either side stands for the last. It must not be a maximum with
// zero, which ptxas may miscompile: see cuda/miscompilation.py.
template <int N, class Int>
INLINE int in_range(Int index) {
  return index >= 0 && index < N ? int(index) : N - 1;
}

// `entry(index)` for an index that is known only at run time, with no call but at constants.
template <int N, class Entry>
INLINE auto pick(int index, Entry entry) {
  auto picked = entry(0);
#pragma unroll
  for (int k = 1; k < N; ++k) picked = choose(index == k, entry(k), picked);
  return picked;
}

// Collective. The value of one lane.
template <class Lanes, class T>
INLINE T from_lane(T x, int lane) {
  if constexpr (sizeof(T) < 4) {
    return T(Lanes::broadcast(int(x), lane));
  } else {
    return Lanes::broadcast(x, lane);
  }
}

// Collective. Every lane gets the same bits, though only a sum is sure to commute.
template <class Lanes, bool Commutes, class T, class Combine>
INLINE T across_lanes(T x, Combine combine) {
#pragma unroll
  for (int distance = Lanes::size / 2; distance > 0; distance /= 2) {
    x = combine(x, from_lane<Lanes>(x, Lanes::rank() ^ distance));
  }
  return Commutes ? x : from_lane<Lanes>(x, 0);
}

template <class T>
using Posted = T[32];

// Collective in the block. Each warp has `posted` at the same place in its own `shared`.
template <class T, class Shared, class Combine>
INLINE T across_warps(T x, Posted<T>& posted, const Shared&, Combine combine) {
  const char* own = reinterpret_cast<const char*>(&posted[warp::lane()]);
  const auto of_warp = [&](int k) {
    return *reinterpret_cast<const T*>(own + (k - Block::warp_index()) * int(sizeof(Shared)));
  };
  warp::sync();
  posted[warp::lane()] = x;
  Block::sync();
  x = of_warp(0);
#pragma unroll 1
  for (int k = 1; k < block::warps(); ++k) x = combine(x, of_warp(k));
  Block::sync();
  return x;
}

}  // namespace xla_linalg
