// The threads of a call: the library's pool if it has one, and otherwise some that last for the
// call, so that there is nothing for a fork to leave in a bad state.
#pragma once

#include <atomic>
#include <cfenv>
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

// `GOMP_parallel`, or null. Its threads spin for a while after each of the library's own calls, and
// so would take the cores from any others.
using Pool = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);

template <class Work>
void on_threads(Pool pool, int threads, Work work) {
  if (!pool || threads < 2) return on_threads(threads, work);
  std::atomic<int> arrived{0};
  std::fenv_t callers;  // It may flush subnormal numbers, and no bit may depend on the thread.
  std::fegetenv(&callers);
  auto join = [&] {
    const int i = arrived++;
    if (i >= threads) return;
    std::fenv_t own;
    std::fegetenv(&own), std::fesetenv(&callers);
    work(i);
    std::fesetenv(&own);
  };
  // The whole team comes, since OpenMP would end the threads that a smaller one leaves out.
  pool([](void* data) { (*static_cast<decltype(join)*>(data))(); }, &join, 0, 0);
}

}  // namespace xla_linalg
