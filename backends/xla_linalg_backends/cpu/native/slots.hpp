// Moves packs between a kernel and the tile of a fused program, which needs no transposition.
#pragma once

#include <algorithm>
#include <vector>

#include "job.hpp"
#include "transfer.hpp"

namespace xla_linalg {

// Goes through the entries of a table in turn.
template <class Real>
class SlotCursor {
 public:
  INLINE explicit SlotCursor(SlotTable table) : table_(table) {}

  INLINE void read(Real& x) { x.lanes = next(); }
  INLINE void read(Complex<Real>& z) { read(z.re), read(z.im); }
  INLINE void write(Real x) { next() = x.lanes; }
  INLINE void write(Complex<Real> z) { write(z.re), write(z.im); }

 private:
  INLINE auto& next() {
    return *reinterpret_cast<Vector<ElementOf<Real>>*>(table_.base + *table_.offsets++);
  }

  SlotTable table_;
};

template <class Element>
class Slots {
  using Real = Pack<Element>;

 public:
  // `table` is one of a `Task`'s, or null outside a fused program.
  explicit Slots(const SlotTable* table) : table_(table) {}
  explicit operator bool() const { return table_; }

  // An offset is the number of an entry in the table.
  SETUP void assign(std::vector<Place<Element>> places) {
    const auto is_unwanted = [](Place<Element> place) { return !place.pack; };
    places.erase(std::remove_if(places.begin(), places.end(), is_unwanted), places.end());
    places_ = std::move(places);
  }

  __attribute__((noinline)) void load() const {
    const SlotTable table = *table_;
#pragma GCC unroll 4
    for (const auto [entry, pack] : places_) pack->lanes = at(table, entry);
  }

  // The matrices that failed get NaN.
  __attribute__((noinline)) void store(Mask failed) const {
    const SlotTable table = *table_;
#pragma GCC unroll 4
    for (const auto [entry, pack] : places_) at(table, entry) = pack->lanes;
    if (!any(failed)) return;
    for (const auto [entry, pack] : places_) {
      at(table, entry) = choose(failed, not_a_number<Real>(), *pack).lanes;
    }
  }

 private:
  static INLINE Vector<Element>& at(SlotTable table, Index entry) {
    return *reinterpret_cast<Vector<Element>*>(table.base + table.offsets[entry]);
  }

  const SlotTable* table_;
  std::vector<Place<Element>> places_;
};

}  // namespace xla_linalg
