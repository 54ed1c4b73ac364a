// geqrf, or with `Config::forms_q` qr, of matrices of any shape, a block to a matrix.
#pragma once

#include "../../block/qr.hpp"
#include "../block_kernel.hpp"

namespace xla_linalg {

template <class Config>
struct BlockQr : BlockKernel<Config, BlockQr<Config>> {
  using T = typename Config::T;
  using Shared = block::Qr<T, Config::width, Config::span, Config::in_registers>;

  static INLINE int compute(BlockTask<Config> task, Shared& qr) {
    const int m = task.arguments.rows, n = task.arguments.columns, steps = min(m, n);
    const auto input = task.template input<0>();
    bool finite;
    if constexpr (Config::forms_q) {  // Q^H [A I] = [R Q^H]
      T* taus = task.template allocate<T>(steps);
      const NarrowView<T> a = task.allocate(m, n + m);
      finite = task.load(
          a, [&](int i, int j) { return j < n ? input(i, j) : choose(j - n == i, T{1}, T{}); });
      // The branch costs a few instructions a step, but without it the widest window spills.
      if (finite || Config::width <= 64) qr.factor(a, steps, taus, task.workspace);
      task.store(task.output(0, m, steps), !finite,
                 [&](int i, int j) { return conjugate(a(j, n + i)); });
      task.store(task.output(1, steps, n), !finite,
                 [&](int i, int j) { return i <= j ? a(i, j) : T{}; });
    } else {
      const NarrowView<T> a = task.working_copy(task.output(0, m, n));
      // Beside a window, there are no registers for an address in global memory.
      T* taus = Config::in_registers ? task.template allocate<T>(steps)
                                     : task.output(1, 1, steps).entries;
      finite = task.load(a, input);
      qr.factor(a, steps, taus, task.workspace);
      task.matrix = opaque(task.matrix);  // The same goes for the outputs' addresses.
      const NarrowView<T> output = task.output(1, 1, steps);
      Block::each(0, steps, [&](int k) { output(0, k) = finite ? taus[k] : not_a_number<T>(); });
      task.write_back(task.output(0, m, n), !finite, a);
    }
    return finite ? 0 : n + 1;
  }
};

}  // namespace xla_linalg
