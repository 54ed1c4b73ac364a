// Turns a register of each matrix's entries into a register of each entry's matrices, or back.
#pragma once

#include "vector.hpp"

namespace xla_linalg {

// Exchanges the off-diagonal blocks of two rows that are `Block` apart.
template <int Lanes, int Block, bool Second>
struct BlockExchange {
  static constexpr int source(int lane) {
    return (lane & Block ? Lanes + lane - Block : lane) + Second * Block;
  }
};

// Interleaves the first or second halves of each `Block` lanes.
template <int Lanes, int Block, bool Second>
struct Interleaving {
  static constexpr int source(int lane) {
    return lane % 2 * Lanes + lane / Block * Block + lane % Block / 2 + Second * Block / 2;
  }
};

// Blocks of 16 bytes move whole, and then each is transposed in itself. Every instruction set has
// those shuffles.
template <class Element, int Lanes = lanes_of<Element>, int Block = Lanes / 2>
INLINE void transpose(Vector<Element> (&rows)[Lanes]) {
  constexpr int least = 16 / sizeof(Element);
  Vector<Element> next[Lanes];
#pragma GCC unroll 16
  for (int i = 0; i < Lanes; ++i) {
    if constexpr (Block >= least) {
      const auto a = rows[i & ~Block], b = rows[i | Block];
      next[i] = i & Block ? shuffle<BlockExchange<Lanes, Block, true>>(a, b)
                          : shuffle<BlockExchange<Lanes, Block, false>>(a, b);
    } else {
      const int first = i / least * least + i % least / 2;
      const auto a = rows[first], b = rows[first + least / 2];
      next[i] = i % 2 ? shuffle<Interleaving<Lanes, least, true>>(a, b)
                      : shuffle<Interleaving<Lanes, least, false>>(a, b);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < Lanes; ++i) rows[i] = next[i];
  if constexpr (Block > 1) transpose<Element, Lanes, Block / 2>(rows);
}

}  // namespace xla_linalg
