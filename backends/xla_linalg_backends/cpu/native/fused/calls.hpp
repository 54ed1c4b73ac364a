// Runs the kernel of a matrix routine on slots. The argument is the address of a `Site`.
//
// A row has the results of one call, its failure code, and its operands.
#pragma once

#include "../tile.hpp"
#include "machine.hpp"

namespace xla_linalg {

template <class T>
Kernel<T>* new_kernel(const Task& task);  // Each is compiled with the kernels of its dtype.

}  // namespace xla_linalg

namespace xla_linalg::fused {

// An operand or a result that is a vector of integers, such as pivots.
struct Integers {
  Index position, count;  // The count is 0 if there is none.
};

struct Site {
  Job job;
  // Where each starts in a row
  Index input_columns[most_inputs], output_columns[most_outputs], code_column;
  Integers integer_input, integer_output;
};

template <class T>
class Routine : public State {
  using E = ElementOf<T>;
  static constexpr int lanes = lanes_of<E>;

 public:
  Routine(const Instruction& instruction, Machine&)
      : site_(*reinterpret_cast<const Site*>(instruction.arguments[0])),
        integers_(lanes * std::max(site_.integer_input.count, site_.integer_output.count)) {
    task_.has_slots = true;
    task_.inputs[site_.integer_input.position] = integers_.data();
    task_.outputs[site_.integer_output.position] = integers_.data();
    kernel_.reset(new_kernel<T>(task_));
  }

  // The lanes from `problems` on repeat the last problem.
  void run(char* block, const int* row, Index problems) {
    for (int first = 0; first < block_size; first += lanes) {
      if (first >= problems) return repeat_last(block, row, first);
      for (int k = 0; k < most_inputs; ++k) {
        task_.input_slots[k] = {block + first * sizeof(E), row + site_.input_columns[k]};
      }
      for (int k = 0; k < most_outputs; ++k) {
        task_.output_slots[k] = {block + first * sizeof(E), row + site_.output_columns[k]};
      }
      char* whole = block + first * sizeof(Index);
      each_integer(site_.integer_input, task_.input_slots, whole,
                   [](int& own, auto& slot) { own = slot; });
      const Ints codes = kernel_->run({site_.job, 0});
      each_integer(site_.integer_output, task_.output_slots, whole,
                   [](int& own, auto& slot) { slot = own; });
      auto* slot = entries<Index>(whole + row[site_.code_column]);
      for (int lane = 0; lane < lanes; ++lane) slot[lane] = codes.get<E>(lane);
    }
  }

 private:
  __attribute__((noinline)) void repeat_last(char* block, const int* row, int first) const {
    const Integers whole = site_.integer_output;
    for (Index k = 0; k <= site_.code_column; ++k) {
      const bool is_whole = k >= site_.code_column - whole.count;  // Those come last.
      const int bytes = is_whole ? sizeof(Index) : sizeof(E);
      char* last = block + row[k] + (first - 1) * bytes;
      for (int i = 1; i <= block_size - first; ++i) {
        is_whole ? std::memcpy(last + i * bytes, last, sizeof(Index))
                 : std::memcpy(last + i * bytes, last, sizeof(E));
      }
    }
  }

  // Kernels take integers as they lie in an array.
  template <class Visit>
  INLINE void each_integer(Integers vector, const SlotTable* tables, char* whole, Visit visit) {
    for (Index k = 0; k < vector.count; ++k) {
      auto* slot = entries<Index>(whole + tables[vector.position].offsets[k]);
#pragma GCC unroll 1
      for (int lane = 0; lane < lanes; ++lane)
        visit(integers_[lane * vector.count + k], slot[lane]);
    }
  }

  const Site& site_;
  Task task_{site_.job};
  std::vector<int> integers_;
  std::unique_ptr<Kernel<T>> kernel_;
};

template <class T>
void call(const Instruction& instruction, Machine& machine) {
  Routine<T>& routine = machine.state_of<Routine<T>>(instruction);
  each_row(instruction, machine, [&](char* block, const int* row) {
    const Index earlier = (block - machine.tile) / machine.program.block_bytes * block_size;
    routine.run(block, row, std::max<Index>(1, machine.problems - earlier));
  });
}

}  // namespace xla_linalg::fused
