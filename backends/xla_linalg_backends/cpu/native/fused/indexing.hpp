// Takes entries at places that differ from problem to problem.
//
// A row has some results, the place as a real number, and then the results' candidates for each
// place in turn. These only move bits, so they serve integers and booleans too.
#pragma once

#include "machine.hpp"

namespace xla_linalg::fused {

// Looks at every candidate, which suits a few.
template <class E, int Results>
ROUTINE void select(const Instruction& instruction, Machine& machine) {
  const Index columns = instruction.columns;
  each_row(instruction, machine, [=](char* block, const int* row) {
#pragma GCC unroll 1
    for (int pack = 0; pack < packs_of<E>; ++pack) {
      const Pack<E> wanted = get_pack<E>(block + row[Results], pack);
      const int *candidates = row + Results + 1, *end = row + columns;
      Pack<E> found[Results], place = 0;
      for (int k = 0; k < Results; ++k) found[k] = get_pack<E>(block + candidates[k], pack);
#pragma GCC unroll 1
      for (candidates += Results; candidates != end; candidates += Results) {
        place += 1;
        for (int k = 0; k < Results; ++k) {
          found[k] = choose(place == wanted, get_pack<E>(block + candidates[k], pack), found[k]);
        }
      }
      for (int k = 0; k < Results; ++k) set_pack(block + row[k], pack, found[k]);
    }
  });
}

// Takes the problems one by one. The argument is the number of results.
template <class E>
void gather(const Instruction& instruction, Machine& machine) {
  const Index results = instruction.arguments[0];
  each_row(instruction, machine, [=](char* block, const int* row) {
#pragma GCC unroll 1
    for (int i = 0; i < block_size; ++i) {
      const int* chosen = row + results + 1 + Index(entries<E>(block + row[results])[i]) * results;
      char* lane = block + i * sizeof(E);
      for (Index k = 0; k < results; ++k) std::memcpy(lane + row[k], lane + chosen[k], sizeof(E));
    }
  });
}

template <class E>
Function indexing(std::string_view name) {
  static const Named table[] = {
      {"select_1", select<E, 1>},
      {"select_2", select<E, 2>},
      {"select_4", select<E, 4>},
      {"select_8", select<E, 8>},
      {"gather", gather<E>},
  };
  return find(table, name);
}

}  // namespace xla_linalg::fused
