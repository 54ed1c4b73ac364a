// Threads last for one call, so there is no pool for a fork to leave in a bad state.
#pragma once

#include <thread>
#include <vector>

namespace xla_linalg {

// Calls `work(i)` on up to so many threads. They must take their tasks from a common counter.
template <class Work>
void on_threads(int threads, Work work) {
  std::vector<std::thread> helpers;
  helpers.reserve(threads - 1);
  try {
    for (int i = 1; i < threads; ++i) helpers.emplace_back(work, i);
  } catch (const std::exception&) {
    // The process may have no more threads. Those that it has take all the tasks.
  }
  work(0);
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace xla_linalg
