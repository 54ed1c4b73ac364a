// Masked accesses, for matrices that run in lockstep and differ in what they need.
#pragma once

#include "../spectral/sorting.hpp"

namespace xla_linalg::eig {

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
