// Asks for the next tile's memory a little at a time, so that it arrives during this tile's work.
#pragma once

#include "machine.hpp"

namespace xla_linalg::fused {

class Prefetcher {
 public:
  explicit Prefetcher(const Program& program) : ranges_(program.array_count) {}

  void start(const Machine& machine) {
    const Program& program = machine.program;
    Index groups = 0;
    next_ = last_ = ranges_.data();
    for (Index k = 0; k < program.array_count; ++k) {
      if (!program.arrays[k].is_prefetched) continue;
      const Index size = machine.problems * program.arrays[k].stride;
      const Index first = reinterpret_cast<Index>(machine.address(k, machine.first)) + size;
      *last_++ = {first, first + size};
      groups += (size - 1) / group + 1;
    }
    range_ = {};
    share_ = (groups + program.per_tile.count - 1) / program.per_tile.count;
  }

  // Call it before each instruction.
  INLINE void advance() {
    Range range = range_;
    for (Index left = share_; left > 0; --left, range.first += group) {
      if (range.first >= range.end) {
        if (next_ == last_) break;
        range = *next_++;
      }
      for (int offset = 0; offset < group; offset += line) {
        __builtin_prefetch(reinterpret_cast<const void*>(range.first + offset), 0, 2);
      }
    }
    range_ = range;
  }

 private:
  static constexpr int line = 64, group = 4 * line;

  struct Range {
    Index first, end;  // Integers, since they may lie beyond the array.
  };

  std::vector<Range> ranges_;
  Range range_ = {}, *next_ = nullptr, *last_ = nullptr;
  Index share_ = 0;
};

}  // namespace xla_linalg::fused
