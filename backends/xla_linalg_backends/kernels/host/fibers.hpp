// Runs the 32 lanes of a warp on one CPU thread, each on a stack of its own.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace xla_linalg {

// A lane runs alone until it yields, so it gets as far ahead of the others as a GPU would ever
// let it. A missing barrier therefore gives a wrong result in one of the two orders.
class Fibers {
 public:
  static constexpr int count = 32;

  int current() const { return current_; }
  void yield() { transfer(current_, scheduler); }

  // Returns false if some lanes ended while others were waiting for them.
  bool run(void (*body)(), bool reversed) {
    body_ = body;
    finished_ = 0;
    while (finished_ == 0) {
      for (int turn = 0; turn < count; ++turn) {
        current_ = reversed ? count - 1 - turn : turn;
        transfer(scheduler, current_);
      }
    }
    return finished_ == count;
  }

  static Fibers& instance() {
    static Fibers fibers;
    return fibers;
  }

 private:
  static constexpr int scheduler = count;
  static constexpr unsigned long stack_bytes = 128 * 1024;

  static void serve() {
    Fibers& self = instance();
    self.after_switch(self.current_);
    while (true) {
      self.body_();
      ++self.finished_;
      self.yield();
    }
  }

  // swapcontext makes a system call each time, so ucontext only starts a fiber.
  __attribute__((noinline)) void transfer(int from, int to) {
    if (_setjmp(resume_[from]) == 0) {
      before_switch(to);
      if (to == scheduler || started_[to]) _longjmp(resume_[to], 1);
      start(to);
    }
    after_switch(from);
  }

  __attribute__((noinline)) void start(int fiber) {
    started_[fiber] = true;
    getcontext(&context_);
    context_.uc_stack.ss_sp = stacks_[fiber];
    context_.uc_stack.ss_size = stack_bytes;
    makecontext(&context_, serve, 0);
    setcontext(&context_);
  }

#ifdef __SANITIZE_ADDRESS__
  void before_switch(int to) {
    if (to == scheduler) {
      __sanitizer_start_switch_fiber(&fake_stack_, scheduler_stack_, scheduler_stack_bytes_);
    } else {
      __sanitizer_start_switch_fiber(&fake_stack_, stacks_[to], stack_bytes);
    }
  }

  void after_switch(int arrived) {
    if (arrived == scheduler) {
      __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
    } else {
      __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack_, &scheduler_stack_bytes_);
    }
  }

  void* fake_stack_;
  const void* scheduler_stack_;
  size_t scheduler_stack_bytes_;
#else
  void before_switch(int) {}
  void after_switch(int) {}
#endif

  void (*body_)();
  int current_, finished_;
  bool started_[count];
  ucontext_t context_;
  jmp_buf resume_[count + 1];
  alignas(16) char stacks_[count][stack_bytes];
};

}  // namespace xla_linalg
