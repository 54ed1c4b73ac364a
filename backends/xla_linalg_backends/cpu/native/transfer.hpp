// Moves numbers between packs and the same places in several matrices.
#pragma once

#include <array>
#include <vector>

#include "pack.hpp"
#include "transpose.hpp"

namespace xla_linalg {

// Where each lane's matrix starts.
template <class Element>
using AnyStarts = std::array<Element*, lanes_of<Element>>;

template <class Element>
struct EvenStarts {
  Element* first;
  Index stride;

  INLINE Element* operator[](int lane) const { return first + lane * stride; }
};

// Asks for the same place in the next tile, which then arrives while this one is computed.
template <class Element>
INLINE void prefetch(EvenStarts<Element> starts, int lane, Index offset) {
  __builtin_prefetch(starts[lane + lanes_of<Element>] + offset, 0, 2);
}

template <class Element>
INLINE void prefetch(const AnyStarts<Element>&, int, Index) {}

// The places are grouped into windows a register wide, which move at once whatever the strides.
template <class Element>
class Transfer {
 public:
  static constexpr int lanes = lanes_of<Element>;
  using Real = Pack<Element>;

  Transfer() = default;
  Transfer(const Transfer&) = delete;  // The windows of a copy would point into the original.

  // Pairs a pack with an offset from each start. Rising offsets give the fewest windows.
  ROUTINE void add(Index offset, Real* pack) {
    if (windows_.empty() || offset <= last_offset_ || offset >= windows_.back().offset + lanes) {
      windows_.push_back({0, offset});
      for (Real*& place : windows_.back().packs) place = &unused_;
    }
    Window& window = windows_.back();
    window.used.template set<Element>(offset - window.offset, -1);
    window.packs[offset - window.offset] = pack;
    ++window.count;
    last_offset_ = offset;
  }

  template <class Starts>
  ROUTINE void load(Starts starts) {
    for (const Window& window : windows_) {
      const Index offset = window.offset;
      if (!window.moves_whole()) {
        each_used(window, [&](int j, Real& pack) {
          Vector<Element> gathered{};
#pragma GCC unroll 16
          for (int lane = 0; lane < lanes; ++lane) gathered[lane] = starts[lane][offset + j];
          pack.lanes = gathered;
        });
        continue;
      }
      Vector<Element> rows[lanes];
#pragma GCC unroll 16
      for (int lane = 0; lane < lanes; ++lane) {
        rows[lane] = Vector<Element>(load_where(window.used.lanes, starts[lane] + offset));
        prefetch(starts, lane, offset);
      }
      transpose<Element>(rows);
#pragma GCC unroll 16
      for (int j = 0; j < lanes; ++j) window.packs[j]->lanes = rows[j];
    }
  }

  // The matrices that failed get NaN.
  template <class Starts>
  ROUTINE void store(Starts starts, Mask failed) {
    const auto screened = [=](Real x) { return choose(failed, not_a_number<Real>(), x).lanes; };
    for (const Window& window : windows_) {
      const Index offset = window.offset;
      if (!window.moves_whole()) {
        each_used(window, [&](int j, Real pack) {
          const Vector<Element> values = screened(pack);
          for (int lane = 0; lane < lanes; ++lane) starts[lane][offset + j] = values[lane];
        });
        continue;
      }
      const Vector<int> used = window.used.lanes;
      Vector<Element> rows[lanes];
#pragma GCC unroll 16
      for (int j = 0; j < lanes; ++j) rows[j] = screened(*window.packs[j]);
      transpose<Element>(rows);
      const bool is_full = window.count == lanes;  // AMD's masked stores of AVX2 are slow.
#pragma GCC unroll 16
      for (int lane = 0; lane < lanes; ++lane) {
        if (is_full) store_whole<Element>(starts[lane] + offset, rows[lane]);
        if (!is_full) store_where(used, starts[lane] + offset, Vector<int>(rows[lane]));
        prefetch(starts, lane, offset);
      }
    }
  }

  // The same where consecutive matrices have one number each, which needs no transposition.
  INLINE void store_one_each(Element* first, Mask failed) {
    store_whole<Element>(first, choose(failed, not_a_number<Real>(), *windows_[0].packs[0]).lanes);
  }

 private:
  struct Window {
    Ints used;
    Index offset;
    int count;
    Real* packs[lanes];

    bool moves_whole() const { return count == lanes || (has_masked_moves && count > 2); }
  };

  template <class Visit>
  INLINE void each_used(const Window& window, Visit visit) {
    for (int j = 0, left = window.count; left > 0; ++j) {
      if (window.packs[j] == &unused_) continue;
      visit(j, *window.packs[j]);
      --left;
    }
  }

  std::vector<Window> windows_;
  Index last_offset_ = 0;
  Real unused_ = 0;
};

}  // namespace xla_linalg
