#include "fibers.hpp"

#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

// In a function that ASan checks, a jump would clear the red zones of the stack that it leaves.
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

namespace xla_linalg::fibers {

int current, warps;

namespace {

constexpr int scheduler = most * most_blocks;
// Not a power of two, or the tops of all stacks would compete for the same sets of the cache.
constexpr unsigned long stack_bytes = 129 * 1024 + 64;

void (*body)();
int first_fiber, first_lane, step;
Wait waiting;  // what the lanes of this warp wait for, so far
bool started[scheduler];
void* resume[scheduler + 1][5];
alignas(16) char stacks[scheduler][stack_bytes];

#ifdef __SANITIZE_ADDRESS__
void* fake_stacks[scheduler + 1];
const void* scheduler_stack;
size_t scheduler_stack_bytes;
int departed;

UNCHECKED void before_switch(int from, int to) {
  departed = from;
  if (to == scheduler) {
    __sanitizer_start_switch_fiber(&fake_stacks[from], scheduler_stack, scheduler_stack_bytes);
  } else {
    __sanitizer_start_switch_fiber(&fake_stacks[from], stacks[to], stack_bytes);
  }
}

UNCHECKED void after_switch(int arrived) {
  if (departed == scheduler) {
    __sanitizer_finish_switch_fiber(fake_stacks[arrived], &scheduler_stack, &scheduler_stack_bytes);
  } else {
    __sanitizer_finish_switch_fiber(fake_stacks[arrived], nullptr, nullptr);
  }
}
#else
void before_switch(int, int) {}
void after_switch(int) {}
#endif

UNCHECKED void serve() {
  after_switch(first_fiber + current);
  while (true) {
    body();
    wait_for(Wait::end);
  }
}

// swapcontext makes a system call each time, so ucontext only starts a fiber.
UNCHECKED __attribute__((noinline)) void start(int fiber) {
  static ucontext_t context;
  started[fiber] = true;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[fiber];
  context.uc_stack.ss_size = stack_bytes;
  makecontext(&context, serve, 0);
  setcontext(&context);
}

UNCHECKED __attribute__((noinline)) void jump(int to) {
  if (to == scheduler || started[to]) __builtin_longjmp(resume[to], 1);
  start(to);
}

UNCHECKED void transfer(int from, int to) {
  if (__builtin_setjmp(resume[from]) == 0) {
    before_switch(from, to);
    current = to % most;
    jump(to);
  }
  after_switch(from);
}

// Runs each warp in turn, and again for as long as they all wait for each other.
Wait run_warps(bool reversed) {
  Wait agreed = Wait::block;
  while (agreed == Wait::block) {
    for (int step = 0; step < warps; ++step) {
      transfer(scheduler, first_fiber + 32 * (reversed ? warps - 1 - step : step) + first_lane);
      if (step > 0 && waiting != agreed) return Wait::disagreement;
      agreed = waiting;
    }
  }
  return agreed;
}

}  // namespace

// Each lane hands over to the next, for as long as they all wait for each other.
UNCHECKED void wait_for(Wait what) {
  const int lane = current % 32, own = first_fiber + current;
  waiting = lane == first_lane || what == waiting ? what : Wait::disagreement;
  if (waiting != Wait::disagreement && lane != 31 - first_lane) {
    transfer(own, own + step);
  } else {
    transfer(own, waiting == Wait::warp ? own - 31 * step : scheduler);
  }
}

Wait run(void (*each_thread)(), int block_warps, bool reversed, int block) {
  body = each_thread;
  warps = block_warps;
  first_fiber = most * block;
  first_lane = reversed ? 31 : 0;
  step = reversed ? -1 : 1;
  return run_warps(reversed);
}

void abandon() {
  for (bool& fiber : started) fiber = false;
}

}  // namespace xla_linalg::fibers
