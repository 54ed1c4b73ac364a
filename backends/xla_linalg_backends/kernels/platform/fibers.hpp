// Runs the threads of a block on one CPU thread, each on a stack of its own.
//
// A lane runs alone until it waits for its warp, and a warp until it waits for the block. Each so
// gets as far ahead of the others as a GPU would ever let it, and a missing barrier gives a wrong
// result in one of the two orders.
#pragma once

// fibers.cpp is a library of its own, which every kernel shares.
#pragma GCC visibility push(default)
namespace xla_linalg::fibers {

constexpr int most = 512, most_blocks = 8;  // the threads of a block, and the blocks that cooperate
enum class Wait { warp, block, other_blocks, end, disagreement };

extern int current, warps;

void wait_for(Wait what);

// Runs a block until it ends or waits for the others, or its threads wait for different things.
Wait run(void (*body)(), int warps, bool reversed, int block);

// After a disagreement, so that the next kernel does not resume those threads.
void abandon();

}  // namespace xla_linalg::fibers
#pragma GCC visibility pop
