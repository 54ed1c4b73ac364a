// Moves numbers between packs and the same places in several matrices.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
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
INLINE void prefetch(EvenStarts<Element> starts, Index offset) {
  const Index ahead = offset + lanes_of<Element> * starts.stride;
#pragma GCC unroll 16
  for (int lane = 0; lane < lanes_of<Element>; ++lane)
    __builtin_prefetch(starts[lane] + ahead, 0, 2);
}

template <class Element>
INLINE void prefetch(const AnyStarts<Element>&, Index) {}

// Pairs an offset from each start with a pack, or with null if it may be read but is not wanted.
template <class Element>
struct Place {
  Index offset;
  Pack<Element>* pack;
};

// Neighbours in memory move a window at a time, and other numbers singly. The last window of a run
// may overlap the one before, so none reaches past the matrix's own entries.
template <class Element>
class Transfer {
 public:
  using Real = Pack<Element>;

  Transfer() = default;
  Transfer(const Transfer&) = delete;  // The windows of a copy would point into the original.

  // Rising offsets give the most windows.
  SETUP void assign(const std::vector<Place<Element>>& places) {
    const int count = places.size();
    windows_.reserve(count / width + 1);
    for (int first = 0, end = 1; first < count; first = end++) {
      while (end < count && places[end].offset == places[end - 1].offset + 1) ++end;
      add_run(&places[first], end - first);
    }
  }

  template <class Starts>
  ROUTINE void load(Starts starts) {
    for (const Window& window : windows_) {
      const Index offset = window.offset;
      load_transposed<Element>([&](int lane) { return starts[lane] + offset; },
                               [&](int j, Vector<Element> x) { window.packs[j]->lanes = x; });
      if (window.prefetches) prefetch(starts, offset);
    }
    for (const Place<Element> single : singles_) {
      Vector<Element> gathered{};
#pragma GCC unroll 16
      for (int lane = 0; lane < lanes; ++lane) gathered[lane] = starts[lane][single.offset];
      single.pack->lanes = gathered;
    }
  }

  // The matrices that failed get NaN.
  template <class Starts>
  ROUTINE void store(Starts starts, Mask failed) {
    for (const Window& window : windows_) {
      const Index offset = window.offset;
      store_transposed<Element>([&](int lane) { return starts[lane] + offset; },
                                [&](int j) { return window.packs[j]->lanes; });
      if (window.prefetches) prefetch(starts, offset);
    }
    for (const Place<Element> single : singles_) {
#pragma GCC unroll 16
      for (int lane = 0; lane < lanes; ++lane)
        starts[lane][single.offset] = single.pack->lanes[lane];
    }
    for (int lane = 0; any(failed) && lane < lanes; ++lane) {
      if (Ints(failed.bits).get<Element>(lane)) store_nan(starts[lane]);
    }
  }

  // The same where consecutive matrices have one number each, which needs no transposition.
  INLINE void store_one_each(Element* first, Mask failed) {
    store_whole<Element>(first, choose(failed, not_a_number<Real>(), *singles_[0].pack).lanes);
  }

 private:
  static constexpr int lanes = lanes_of<Element>, width = window_width<Element>;
  static constexpr int cache_line = 64 / sizeof(Element);

  struct Window {
    Index offset;
    bool prefetches;  // Once for each cache line is enough.
    Real* packs[width];
  };

  INLINE void add_run(const Place<Element>* run, int length) {
    for (int i = 0; i < length; ++i) {
      if (!run[i].pack) continue;
      if (length < width) {
        singles_.push_back(run[i]);
        continue;
      }
      const Place<Element>* first = run + min(i, length - width);
      const bool is_new_line =
          windows_.empty() || std::abs(first->offset - last_line_) >= cache_line;
      if (is_new_line) last_line_ = first->offset;
      Window& window = windows_.emplace_back();
      window.offset = first->offset, window.prefetches = is_new_line;
      for (int j = 0; j < width; ++j) window.packs[j] = first[j].pack ? first[j].pack : &unused_;
      i += width - 1;
    }
  }

  ROUTINE void store_nan(Element* start) const {
    const Element nan = not_a_number<Element>();
    for (const Window& window : windows_) std::fill_n(start + window.offset, width, nan);
    for (const Place<Element> single : singles_) start[single.offset] = nan;
  }

  std::vector<Window> windows_;
  std::vector<Place<Element>> singles_;
  Index last_line_ = 0;
  Real unused_;
};

}  // namespace xla_linalg
