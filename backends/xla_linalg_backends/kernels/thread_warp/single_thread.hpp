// The group of group.hpp for a thread that has whole matrices to itself.
#pragma once

namespace xla_linalg {

struct SingleThread {
  static constexpr int size = 1;

  static INLINE int global_index(int slot) { return slot; }

  template <class Size>
  static INLINE Size slots(Size n) {
    return n;
  }

  template <int N>
  static INLINE bool holds(int) {
    return true;
  }

  // Each collective step gives back the one value that there is.
  template <class Value>
  static INLINE Value broadcast(Value value, int) {
    return value;
  }

  template <class Value, class Combine>
  static INLINE Value reduce(Value value, Combine) {
    return value;
  }

  static constexpr auto maximum = [](auto value) { return value; };
  static constexpr auto sum = maximum, all = maximum;
};

}  // namespace xla_linalg
