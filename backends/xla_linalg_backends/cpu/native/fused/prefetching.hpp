// Asks for the next tile's memory a little at a time, so that it arrives during this tile's work.
#pragma once

#include "machine.hpp"

namespace xla_linalg::fused {

class Prefetcher {
 public:
  explicit Prefetcher(const Program& program) : ranges_(program.array_count) {}

  void start(const Machine& machine) {
    const Program& program = machine.program;
    Index bytes = 0;
    next_ = end_ = ranges_.data();
    for (Index k = 0; k < program.array_count; ++k) {
      if (!program.arrays[k].is_prefetched) continue;
      const Index size = machine.problems * program.arrays[k].stride;
      const Index first = reinterpret_cast<Index>(machine.address(k, machine.first)) + size;
      *end_++ = {first, first + size};
      bytes += size + line;
    }
    share_ = bytes / (line * program.per_tile.count) + 1;
  }

  // Call it before each instruction.
  INLINE void advance() {
    for (Index left = share_; left > 0 && next_ != end_; --left) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_->first), 0, 2);
      next_->first += line;
      if (next_->first >= next_->end) ++next_;
    }
  }

 private:
  static constexpr int line = 64;

  struct Range {
    Index first, end;  // Integers, since they may lie beyond the array.
  };

  std::vector<Range> ranges_;
  Range *next_ = nullptr, *end_ = nullptr;
  Index share_ = 0;
};

}  // namespace xla_linalg::fused
