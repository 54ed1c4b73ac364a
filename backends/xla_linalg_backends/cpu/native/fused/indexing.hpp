// Takes entries at places that differ from problem to problem.
//
// A row has some results, the place as a real number, and then the results' candidates for each
// place in turn. The argument is the number of results. It only moves bits, so it serves integers
// and booleans too.
#pragma once

#include "machine.hpp"

namespace xla_linalg::fused {

template <class E>
class Taking {
 public:
  INLINE Taking(char* block, const int* row, Index results)
      : block_(block), row_(row), results_(results), places_(block + row[results]) {}

  // Pivots seldom differ much within a block, and then a few blends do.
  INLINE void run(Index candidates) const {
    unsigned wanted = 0;
    if (candidates <= always_blended) {
      wanted = (1 << candidates) - 1;
    } else {
#pragma GCC unroll 1  // Unrolled, it would not be vectorised.
      for (int i = 0; i < block_size; ++i) wanted |= 1u << place(i) % 32;
      if (candidates > 32 || __builtin_popcount(wanted) > most_blended) return take_singly();
    }
    Index k = 0;
    for (; k + 4 <= results_; k += 4) blend<4>(k, wanted);
    for (; k < results_; ++k) blend<1>(k, wanted);
  }

 private:
  static constexpr int always_blended = 4, most_blended = 3 * lanes_of<E> / 2;

  INLINE unsigned place(int lane) const { return int(entries<E>(places_)[lane]); }
  INLINE const int* candidates(Index place) const { return row_ + (place + 1) * results_ + 1; }

  template <int Count>
  INLINE void blend(Index first, unsigned wanted) const {
#pragma GCC unroll 1
    for (int pair = 0; pair < packs_of<E>; pair += 2) {
      char* packs = block_ + pair * vector_bytes;
      Pack<E> found[Count][2];
      const auto each = [&](const int* slots, auto visit) {
        for (int k = 0; k < Count; ++k) {
          char* slot = packs + slots[first + k];
          visit(found[k][0], slot, 0), visit(found[k][1], slot, 1);
        }
      };
      each(candidates(__builtin_ctz(wanted)),
           [](Pack<E>& x, char* slot, int pack) { x = get_pack<E>(slot, pack); });
#pragma GCC unroll 1
      for (auto left = wanted & (wanted - 1); left != 0; left &= left - 1) {
        const int place = __builtin_ctz(left);
        const Mask marks[] = {get_pack<E>(places_, pair) == E(place),
                              get_pack<E>(places_, pair + 1) == E(place)};
        each(candidates(place), [&](Pack<E>& x, char* slot, int pack) {
          x = choose(marks[pack], get_pack<E>(slot, pack), x);
        });
      }
      each(row_, [](Pack<E>& x, char* slot, int pack) { set_pack(slot, pack, x); });
    }
  }

  INLINE void take_singly() const {
#pragma GCC unroll 1
    for (int i = 0; i < block_size; ++i) {
      const int* chosen = candidates(place(i));
      char* lane = block_ + i * sizeof(E);
      for (Index k = 0; k < results_; ++k) std::memcpy(lane + row_[k], lane + chosen[k], sizeof(E));
    }
  }

  char* block_;
  const int* row_;
  Index results_;
  char* places_;
};

template <class E>
ROUTINE void take(const Instruction& instruction, Machine& machine) {
  const Index results = instruction.arguments[0],
              candidates = (instruction.columns - 1) / results - 1;
  each_row(instruction, machine,
           [=](char* block, const int* row) { Taking<E>(block, row, results).run(candidates); });
}

}  // namespace xla_linalg::fused
