// Sums over the batch. Each result adds up a segment of consecutive problems.
//
// The order of the additions depends on the chunks, and not on which thread takes them. The
// arguments are the array, the length of a segment and the result's `Kind`. Rows are those of a
// store.
#pragma once

#include <algorithm>
#include <cmath>

#include "machine.hpp"

namespace xla_linalg::fused {

class Total {
 public:
  enum Kind { float32, float64, int32, int64 };  // cpu/fused/native.py has the same numbers.

  void add(float x) { sum_ += x; }
  void add(unsigned long long x) { whole_ += x; }

  // Knuth's two-sum, which keeps what rounding drops.
  void add(double x) {
    const double next = sum_ + x, taken = next - sum_;
    error_ += (sum_ - (next - taken)) + (x - taken);
    sum_ = next;
  }

  void add(const Total& other) { add(other.sum_), add(other.whole_), error_ += other.error_; }

  void write(char* to, Index kind) const {
    const auto put = [=](auto x) { std::memcpy(to, &x, sizeof x); };
    const double value = std::isfinite(error_) ? sum_ + error_ : sum_;
    kind == float32   ? put(float(value))
    : kind == float64 ? put(value)
    : kind == int32   ? put(unsigned(whole_))
                      : put(whole_);
  }

 private:
  double sum_ = 0, error_ = 0;
  unsigned long long whole_ = 0;
};

// The share of one chunk in a segment.
struct PartialSum {
  const Instruction* instruction;
  Index first;  // of the segment's problems
  char* address;
  std::vector<Total> totals;

  void write() const {
    for (Index k = 0; k < instruction->rows; ++k) {
      const Index offset = read<Index>(instruction->table + k * instruction->columns + 1);
      totals[k].write(address + offset, instruction->arguments[2]);
    }
  }
};

// Joins the shares of the segments that several chunks have a part in.
inline void finish_sums(std::vector<std::vector<PartialSum>>& chunks, Index states) {
  std::vector<PartialSum*> open(states);
  for (std::vector<PartialSum>& chunk : chunks) {
    for (PartialSum& next : chunk) {
      PartialSum*& sum = open[next.instruction->state];
      if (sum && sum->first == next.first) {
        for (Index k = 0; k < next.instruction->rows; ++k) sum->totals[k].add(next.totals[k]);
      } else {
        if (sum) sum->write();
        sum = &next;
      }
    }
  }
  for (const PartialSum* sum : open) {
    if (sum) sum->write();
  }
}

template <class E>
class Summation : public State {
 public:
  Summation(const Instruction& instruction, Machine& machine)
      : instruction_(instruction),
        machine_(machine),
        length_(instruction.arguments[1]),
        sum_{&instruction, -1, nullptr, std::vector<Total>(instruction.rows)},
        running_(instruction.rows) {}

  void add_tile() {
    for (Index done = 0; done < machine_.problems;) {
      const Index problem = machine_.first + done, lane = done % block_size;
      if (sum_.first < 0) sum_.first = problem - problem % length_;
      const Index left = sum_.first + length_ - problem;
      const Index count = std::min({left, machine_.problems - done, block_size - lane});
      char* block = machine_.tile + done / block_size * machine_.program.block_bytes;
      count == block_size ? add_block(block) : add_lanes(block, lane, count);
      done += count;
      if (count == left) finish_segment();
    }
  }

  void finish_chunk() override {
    if (sum_.first >= 0) finish_segment();
  }

 private:
  // A lane's running sum is rounded to the dtype, so it takes only so many blocks.
  static constexpr int most_blocks = 16;

  struct Running {
    Vector<E> lanes;
  };

  INLINE char* slot(char* block, Index k) const {
    return block + instruction_.table[k * instruction_.columns];
  }

  void add_block(char* block) {
    for (Index k = 0; k < instruction_.rows; ++k) {
      Vector<E> sum{};
      for (int pack = 0; pack < packs_of<E>; ++pack) {
        sum += read<Vector<E>>(slot(block, k) + pack * vector_bytes);
      }
      running_[k].lanes += sum;
    }
    if (++blocks_ == most_blocks) settle();
  }

  void add_lanes(char* block, Index first, Index count) {
    for (Index k = 0; k < instruction_.rows; ++k) {
      Total total = sum_.totals[k];
      for (Index i = first; i < first + count; ++i) total.add(E(entries<E>(slot(block, k))[i]));
      sum_.totals[k] = total;
    }
  }

  __attribute__((noinline)) void settle() {
    for (Index k = 0; k < instruction_.rows; ++k) {
      Total total = sum_.totals[k];
#pragma GCC unroll 1
      for (int lane = 0; lane < lanes_of<E>; ++lane) total.add(E(running_[k].lanes[lane]));
      sum_.totals[k] = total;
      running_[k].lanes = Vector<E>{};
    }
    blocks_ = 0;
  }

  __attribute__((noinline)) void finish_segment() {
    if (blocks_ > 0) settle();
    sum_.address = machine_.address(instruction_.arguments[0], sum_.first);
    if (sum_.first >= machine_.chunk_first && sum_.first + length_ <= machine_.chunk_end) {
      sum_.write();
    } else {
      machine_.partial_sums->push_back(sum_);
    }
    std::fill(sum_.totals.begin(), sum_.totals.end(), Total());
    sum_.first = -1;
  }

  const Instruction& instruction_;
  Machine& machine_;
  const Index length_;
  PartialSum sum_;
  std::vector<Running> running_;
  int blocks_ = 0;
};

template <class E>
void sum_over_batch(const Instruction& instruction, Machine& machine) {
  machine.state_of<Summation<E>>(instruction).add_tile();
}

}  // namespace xla_linalg::fused
