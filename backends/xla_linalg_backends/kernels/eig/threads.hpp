// The threads that solve one eigenproblem together.
//
// Several matrices may go through the code in step: those of a SIMD pack, or the groups of a warp.
// So a loop or a branch that holds a barrier or a reduction must depend on `anywhere` alone, and
// what only some of those matrices need is masked.
#pragma once

#include "../thread_warp/single_thread.hpp"
#include "../thread_warp/view.hpp"

namespace xla_linalg::eig {

// `Members` has a thread's `rank` among `size`, `sync`, `anywhere`, and `Readers`: the lanes that a
// reduction spans. Each warp of a block makes the whole reduction, so it needs no barrier.
template <class Members>
struct TeamOf : Members {
  using Readers = typename Members::Readers;

  static INLINE bool leads() { return Members::rank() == 0; }

  // One thread visits each index.
  template <class Visit>
  static INLINE void share(int begin, int end, Visit visit) {
#pragma unroll 1
    for (int i = begin + Members::rank(); i < end; i += Members::size()) visit(i);
  }

  // One of the readers visits each index.
  template <class Visit>
  static INLINE void scan(int begin, int end, Visit visit) {
#pragma unroll 1
    for (int i = begin + Readers::global_index(0); i < end; i += Readers::size) visit(i);
  }

  // The largest of `least` and each `value(i)`, for every thread.
  template <class Int, class Value>
  static INLINE Int maximum(Int least, int begin, int end, Value value) {
    scan(begin, end, [&](int i) { least = max(least, value(i)); });
    return Readers::maximum(least);
  }
};

struct OneThread {
  using Readers = SingleThread;

  static INLINE int rank() { return 0; }
  static INLINE int size() { return 1; }
  static INLINE void sync() {}

  template <class Bool>
  static INLINE bool anywhere(Bool condition) {
    return any(condition);
  }
};

// A maximum tells where it was found if these low bits of each value hold its index.
constexpr int index_mask = 1023;

// A thread whose condition is false does not touch the target, which another may then own.
template <class Bool, class Value>
INLINE void store_if(Bool condition, Value& target, Value value) {
  if (any(condition)) target = choose(condition, value, target);
}

// `entry(index)` for an index from `begin` to `end`, in which the matrices of a pack may differ.
template <class Int, class Entry>
INLINE auto gather(Int index, int begin, int end, Entry entry) {
  if constexpr (sizeof(Int) == sizeof(int)) {
    return entry(max(index, begin));
  } else {
    auto value = entry(end - 1);
    for (int i = begin; i < end - 1; ++i) value = choose(index == i, entry(i), value);
    return value;
  }
}

}  // namespace xla_linalg::eig
