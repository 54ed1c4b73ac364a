// Moves packs between a kernel and the tile of a fused program, which needs no transposition.
#pragma once

#include <vector>

#include "job.hpp"

namespace xla_linalg {

template <class Element>
class Slots {
  using Real = Pack<Element>;

 public:
  // `table` is one of a `Task`'s, or null outside a fused program.
  explicit Slots(const SlotTable* table) : table_(table) {}
  explicit operator bool() const { return table_; }

  __attribute__((noinline)) void add(Index entry, Real* pack) { pairs_.push_back({entry, pack}); }

  __attribute__((noinline)) void load() const {
    const SlotTable table = *table_;
    for (const Pair pair : pairs_) pair.pack->lanes = at(table, pair.entry);
  }

  // The matrices that failed get NaN.
  __attribute__((noinline)) void store(Mask failed) const {
    const SlotTable table = *table_;
    for (const Pair pair : pairs_) {
      at(table, pair.entry) = choose(failed, not_a_number<Real>(), *pair.pack).lanes;
    }
  }

 private:
  struct Pair {
    Index entry;
    Real* pack;
  };

  static INLINE Vector<Element>& at(SlotTable table, Index entry) {
    return *reinterpret_cast<Vector<Element>*>(table.base + table.offsets[entry]);
  }

  const SlotTable* table_;
  std::vector<Pair> pairs_;
};

}  // namespace xla_linalg
