// Shares tasks among the threads of the library's own pool.
#pragma once

#include <algorithm>
#include <atomic>

#include "job.hpp"

namespace xla_linalg::lapack {

// Calls `work(task)` for each task, which must not throw.
template <class Work>
void share(const Pool& pool, Index threads, Index tasks, Work work) {
  if (threads < 2 || tasks < 2) {
    for (Index task = 0; task < tasks; ++task) work(task);
    return;
  }
  std::atomic<Index> next{0};
  auto claim = [&] {
    // Otherwise MKL's LU counts on threads that it cannot have in here, and corrupts its pivots.
    const int before = pool.limit_lapack(1);
    // Adjacent tasks share cache lines, so it claims a run. The runs shrink to even out the end.
    for (Index end = 0; end < tasks;) {
      const Index left = tasks - next.load(std::memory_order_relaxed);
      const Index count = std::max<Index>(1, left / (2 * threads));
      const Index first = next.fetch_add(count, std::memory_order_relaxed);
      end = std::min(first + count, tasks);
      for (Index task = first; task < end; ++task) work(task);
    }
    pool.limit_lapack(before);
  };
  pool.run([](void* data) { (*static_cast<decltype(claim)*>(data))(); }, &claim, threads, 0);
}

}  // namespace xla_linalg::lapack
