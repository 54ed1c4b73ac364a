// Runs a program over its batch, chunk by chunk and tile by tile.
#pragma once

#include "../pages.hpp"
#include "../threads.hpp"
#include "prefetching.hpp"
#include "sums.hpp"

namespace xla_linalg::fused {

class Runner {
 public:
  Runner(const Program& program, const Index* words)
      : program_(program),
        words_(words),
        partial_sums_((program.count - 1) / program.chunk_length + 1) {}

  Status run(int threads) {
    for (Index k = 0; k < program_.array_count; ++k) {
      prefer_huge_pages(reinterpret_cast<void*>(words_[k]), program_.arrays[k].bytes, threads == 1);
    }
    on_threads(program_.pool, threads, [this](int) {
      try {
        work();
      } catch (const std::bad_alloc&) {
        status_ = out_of_memory;
      }
    });
    if (status_ == finished) finish_sums(partial_sums_, program_.states);
    return status_;
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };

  void work() {
    const Index lines = program_.blocks * program_.block_bytes / sizeof(Line) + 1;
    const std::unique_ptr<Line[]> tile(new Line[lines]);
    Machine machine{program_, words_, reinterpret_cast<char*>(tile.get()), status_};
    machine.states.resize(program_.states);
    run_for_all_alike(program_.once, machine, 0);
    Prefetcher prefetcher(program_);
    Index row_end = 0;  // A thread's chunks come in rising order.
    for (Index chunk; (chunk = next_++) < Index(partial_sums_.size());) {
      machine.partial_sums = &partial_sums_[chunk];
      machine.chunk_first = chunk * program_.chunk_length;
      machine.chunk_end = std::min(machine.chunk_first + program_.chunk_length, program_.count);
      for (Index first = machine.chunk_first; first < machine.chunk_end;) {
        if (first >= row_end) {
          row_end = first - first % program_.row_length + program_.row_length;
          run_for_all_alike(program_.per_row, machine, first);
        }
        first += run_on_tile(machine, prefetcher, first, std::min(row_end, machine.chunk_end));
      }
      for (const std::unique_ptr<State>& state : machine.states) {
        if (state) state->finish_chunk();
      }
    }
  }

  // Every lane takes the same problem.
  void run_for_all_alike(Stage stage, Machine& machine, Index problem) const {
    machine.first = problem, machine.problems = 1, machine.blocks = program_.blocks;
    run_stage(stage, machine, [] {});
  }

  Index run_on_tile(Machine& machine, Prefetcher& prefetcher, Index first, Index end) const {
    machine.first = first;
    machine.problems = std::min(end - first, program_.blocks * block_size);
    machine.blocks = (machine.problems - 1) / block_size + 1;
    prefetcher.start(machine);
    run_stage(program_.per_tile, machine, [&] { prefetcher.advance(); });
    return machine.problems;
  }

  template <class Before>
  static INLINE void run_stage(Stage stage, Machine& machine, Before before) {
    for (Index k = 0; k < stage.count; k += 1 + std::exchange(machine.skipped, 0)) {
      before();
      stage.first[k].run(stage.first[k], machine);
    }
  }

  const Program& program_;
  const Index* words_;
  std::vector<std::vector<PartialSum>> partial_sums_;  // of each chunk
  std::atomic<Index> next_{0};
  std::atomic<Status> status_{finished};
};

}  // namespace xla_linalg::fused
