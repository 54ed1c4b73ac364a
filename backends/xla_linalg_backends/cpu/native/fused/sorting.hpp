// One layer of a sorting network. NaN comes last, and equal keys keep the order of their places.
//
// A row has two keys and their places in order, and then the same as they were. A place is a real
// number as wide as its key.
#pragma once

#include "machine.hpp"

namespace xla_linalg::fused {

template <class Key>
void exchange(const Instruction& instruction, Machine& machine) {
  using Place = std::conditional_t<sizeof(Key) == sizeof(float), float, double>;
  each_row(instruction, machine, [](char* block, const int* row) {
#pragma GCC unroll 1
    for (int pack = 0; pack < packs_of<Key>; ++pack, block += vector_bytes) {
      const auto a = read<Vector<Key>>(block + row[4]), b = read<Vector<Key>>(block + row[5]);
      const auto i = read<Vector<Place>>(block + row[6]), j = read<Vector<Place>>(block + row[7]);
      const auto is_not_after = (a <= b) | (b != b), is_not_before = (b <= a) | (a != a);
      const auto stays = is_not_after & (~is_not_before | (i < j));
      const auto set = [=](int column, auto x) {
        set_pack(block + row[column], 0, Pack<Place>(Vector<Place>(x)));
      };
      set(0, stays ? a : b), set(1, stays ? b : a), set(2, stays ? i : j), set(3, stays ? j : i);
    }
  });
}

}  // namespace xla_linalg::fused
