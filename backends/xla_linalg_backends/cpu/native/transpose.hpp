// Turns 16 bytes of each lane's matrix, a window, into a register for each of their entries, or
// back.
//
// The loads and stores take each window to its place in a register. What is left is a transposition
// within each 16 bytes, for which every instruction set has shuffles.
#pragma once

#include "vector.hpp"

namespace xla_linalg {

template <class Element>
constexpr int window_width = 16 / sizeof(Element);

// Interleaves the first or second halves of each `Block` lanes.
template <int Lanes, int Block, bool Second>
struct Interleaving {
  static constexpr int source(int lane) {
    return lane % 2 * Lanes + lane / Block * Block + lane % Block / 2 + Second * Block / 2;
  }
};

template <class Element, int Width>
INLINE void transpose_windows(Vector<Element> (&rows)[Width]) {
  constexpr int lanes = lanes_of<Element>, half = Width / 2;
#pragma GCC unroll 4
  for (int round = 0; round < half; ++round) {
    Vector<Element> next[Width];
#pragma GCC unroll 4
    for (int i = 0; i < half; ++i) {
      next[2 * i] = shuffle<Interleaving<lanes, Width, false>>(rows[i], rows[i + half]);
      next[2 * i + 1] = shuffle<Interleaving<lanes, Width, true>>(rows[i], rows[i + half]);
    }
#pragma GCC unroll 4
    for (int i = 0; i < Width; ++i) rows[i] = next[i];
  }
}

// `address(lane)` is where a lane's window starts, and `set(j, x)` takes the register of entry j.
template <class Element, class Address, class Set>
INLINE void load_transposed(Address address, Set set) {
  constexpr int width = window_width<Element>;
  Vector<Element> rows[width];
#pragma GCC unroll 4
  for (int i = 0; i < width; ++i) {
    rows[i] = Vector<Element>(join_windows([&](int k) { return address(k * width + i); }));
  }
  transpose_windows<Element>(rows);
#pragma GCC unroll 4
  for (int j = 0; j < width; ++j) set(j, rows[j]);
}

template <class Element, class Address, class Get>
INLINE void store_transposed(Address address, Get get) {
  constexpr int width = window_width<Element>;
  Vector<Element> rows[width];
#pragma GCC unroll 4
  for (int j = 0; j < width; ++j) rows[j] = get(j);
  transpose_windows<Element>(rows);
#pragma GCC unroll 4
  for (int i = 0; i < width; ++i) {
    split_windows([&](int k) { return address(k * width + i); }, Vector<float>(rows[i]));
  }
}

}  // namespace xla_linalg
