// Moves packs between a kernel and the tile of a fused program, which needs no transposition.
#pragma once

#include <vector>

#include "pack.hpp"

namespace xla_linalg {

template <class Element>
class Slots {
  using Real = Pack<Element>;

 public:
  // `table` is one of a `Task`'s, or null outside a fused program.
  explicit Slots(const int* const* table) : table_(table) {}
  explicit operator bool() const { return table_; }

  __attribute__((noinline)) void add(Index entry, Real* pack) { pairs_.push_back({entry, pack}); }

  __attribute__((noinline)) void load(Element* lanes) const {
    const int* table = *table_;
    for (const Pair pair : pairs_) pair.pack->lanes = at(lanes, table[pair.entry]);
  }

  // The matrices that failed get NaN.
  __attribute__((noinline)) void store(Element* lanes, Mask failed) const {
    const int* table = *table_;
    for (const Pair pair : pairs_) {
      at(lanes, table[pair.entry]) = choose(failed, not_a_number<Real>(), *pair.pack).lanes;
    }
  }

 private:
  struct Pair {
    Index entry;
    Real* pack;
  };

  static INLINE Vector<Element>& at(Element* lanes, int offset) {
    return *reinterpret_cast<Vector<Element>*>(reinterpret_cast<char*>(lanes) + offset);
  }

  const int* const* table_;
  std::vector<Pair> pairs_;
};

}  // namespace xla_linalg
