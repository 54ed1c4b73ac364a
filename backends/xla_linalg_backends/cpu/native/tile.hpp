// The matrices that fill the lanes at one time, and the kernel that takes them.
#pragma once

#include <algorithm>

#include "job.hpp"

namespace xla_linalg {

// Lanes past the end repeat the last one's work, and the last panel of right-hand sides may overlap
// the one before. Either writes a result twice, with the same bits.
template <class Element>
struct Tile {
  static constexpr int lanes = lanes_of<Element>;
  const Job& job;
  Index first;  // of the panels of all matrices

  // Whether the lanes have one whole matrix each, in order. Most tiles do.
  INLINE bool is_plain() const { return job.panels == 1 && first + lanes <= job.count; }

  INLINE Index matrix(int lane) const {
    return job.panels == 1 ? panel(lane) : panel(lane) / job.panels;
  }

  INLINE Index first_column(int lane) const {
    if (job.panels == 1) return 0;
    return std::min(panel(lane) % job.panels * job.panel, job.nrhs - job.panel);
  }

 private:
  INLINE Index panel(int lane) const { return std::min(first + lane, job.count * job.panels - 1); }
};

template <class T>
using TileOf = Tile<ElementOf<T>>;

// One thread's workspace for one call.
template <class T>
struct Kernel {
  virtual ~Kernel() = default;

  // Returns the failure codes of core/errors.py.
  virtual Ints run(const TileOf<T>& tile) = 0;
};

}  // namespace xla_linalg
