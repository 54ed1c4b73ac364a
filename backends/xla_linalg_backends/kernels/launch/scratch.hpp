// Runs a block kernel whose panel is too tall for shared memory.
#pragma once

#include "batch.hpp"

namespace xla_linalg {

// Its dynamic shared memory is then a slice of global memory, which the launch passes as its last
// output.
template <class Kernel>
struct WithScratch : Kernel {
  using Arguments = typename Kernel::Arguments;

  static INLINE void run(const Arguments& arguments, typename Kernel::Shared& shared, char*,
                         Index task) {
    constexpr int last = sizeof arguments.outputs / sizeof(void*) - 1;
    char* scratch = static_cast<char*>(arguments.outputs[last]);
    Kernel::run(arguments, shared, scratch + task * arguments.scratch_per_task, task);
  }
};

}  // namespace xla_linalg
