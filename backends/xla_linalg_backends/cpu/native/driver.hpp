// Shares a call's tiles among threads.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "pages.hpp"
#include "selection.hpp"
#include "threads.hpp"

namespace xla_linalg {

enum Status { all_passed, some_failed, out_of_memory };  // cpu/job.py has the same numbers.

template <class T>
class Driver {
 public:
  Driver(const Task& task, int threads)
      : task_(task),
        tiles_((task.job.count * task.job.panels - 1) / TileOf<T>::lanes + 1),
        claim_(tiles_ / (claims_per_thread * threads) + 1) {}

  Status run(int threads) {
    std::vector<std::unique_ptr<Kernel<T>>> kernels;
    for (int i = 0; i < threads; ++i) kernels.emplace_back(new_kernel<T>(task_));
    on_threads(task_.job.pool, threads, [&](int i) { work(*kernels[i]); });
    return failed_ ? some_failed : all_passed;
  }

 private:
  // Enough that a thread which starts late or loses its core holds up no other.
  static constexpr int claims_per_thread = 16;

  void work(Kernel<T>& kernel) {
    for (Index first; (first = next_.fetch_add(claim_)) < tiles_;) {
      for (Index number = first; number < std::min(first + claim_, tiles_); ++number) {
        const TileOf<T> tile{task_.job, number * TileOf<T>::lanes};
        const Ints codes = kernel.run(tile);
        if (task_.codes && any(codes != 0)) report(tile, codes);
      }
    }
  }

  // The codes stay unwritten until a matrix fails, which spares most calls their memory.
  void report(const TileOf<T>& tile, Ints codes) {
    const std::lock_guard<std::mutex> lock(reporting_);
    if (!failed_) std::fill_n(task_.codes, task_.job.count, 0);
    failed_ = true;
    for (int lane = 0; lane < tile.lanes; ++lane) {
      task_.codes[tile.matrix(lane)] = codes.get<ElementOf<T>>(lane);
    }
  }

  const Task& task_;
  const Index tiles_, claim_;
  std::atomic<Index> next_{0};
  std::mutex reporting_;
  bool failed_ = false;
};

// `arrays` has the inputs, then the outputs.
template <class T>
Status run(const Job& job, int threads, int* codes, void* const (&arrays)[5]) try {
  Task task{job, codes};
  std::copy_n(arrays, job.inputs, task.inputs);
  std::copy_n(arrays + job.inputs, std::min<Index>(3, 5 - job.inputs), task.outputs);
  for (int i = 0; i < 3; ++i) prefer_huge_pages(task.outputs[i], job.output_bytes[i], threads == 1);
  return Driver<T>(task, threads).run(threads);
} catch (const std::bad_alloc&) {
  return out_of_memory;
}

}  // namespace xla_linalg

#define DEFINE_ENTRY(name, T)                                                              \
  namespace xla_linalg {                                                                   \
  template Kernel<T>* new_kernel(const Task&);                                             \
  }                                                                                        \
  EXPORTED int name(const xla_linalg::Job* job, int threads, int* codes, void* a, void* b, \
                    void* c, void* d, void* e) {                                           \
    using namespace xla_linalg;                                                            \
    return run<T>(*job, threads, codes, {a, b, c, d, e});                                  \
  }
