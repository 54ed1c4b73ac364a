// Runs the threads of a block on one CPU thread, each on a stack of its own.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace xla_linalg {

// A lane runs alone until it waits for its warp, and a warp until it waits for the block. Each so
// gets as far ahead of the others as a GPU would ever let it, and a missing barrier gives a wrong
// result in one of the two orders.
class Fibers {
 public:
  static constexpr int most = 512;
  enum class Wait { warp, block, end, disagreement };

  int current() const { return current_; }
  int warps() const { return warps_; }

  void wait_for(Wait what) {
    waiting_ = what;
    transfer(current_, scheduler);
  }

  // Returns false if threads waited for different things.
  bool run(void (*body)(), int warps, bool reversed) {
    body_ = body;
    warps_ = warps;
    const auto run_warp = [&](int warp) {
      return take_turns(32, reversed, Wait::warp, [&](int lane) {
        transfer(scheduler, current_ = 32 * warp + lane);
        return waiting_;
      });
    };
    return take_turns(warps, reversed, Wait::block, run_warp) == Wait::end;
  }

  static Fibers& instance() {
    static Fibers fibers;
    return fibers;
  }

 private:
  static constexpr int scheduler = most;
  static constexpr unsigned long stack_bytes = 128 * 1024;

  // Runs each member in turn, and again for as long as they all wait for `each_other`.
  template <class Run>
  static Wait take_turns(int members, bool reversed, Wait each_other, Run run) {
    Wait agreed = each_other;
    while (agreed == each_other) {
      for (int turn = 0; turn < members; ++turn) {
        const Wait waiting = run(reversed ? members - 1 - turn : turn);
        if (turn > 0 && waiting != agreed) return Wait::disagreement;
        agreed = waiting;
      }
    }
    return agreed;
  }

  static void serve() {
    Fibers& self = instance();
    self.after_switch(self.current_);
    while (true) {
      self.body_();
      self.wait_for(Wait::end);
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
  int current_, warps_;
  Wait waiting_;
  bool started_[most];
  ucontext_t context_;
  jmp_buf resume_[most + 1];
  alignas(16) char stacks_[most][stack_bytes];
};

}  // namespace xla_linalg
