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
      qr.factor(a, steps, taus, task.workspace);
      task.store(task.output(0, m, steps), !finite,
                 [&](int i, int j) { return conjugate(a(j, n + i)); });
      task.store(task.output(1, steps, n), !finite,
                 [&](int i, int j) { return i <= j ? a(i, j) : T{}; });
    } else {
      const NarrowView<T> output = task.output(0, m, n), a = task.working_copy(output);
      const NarrowView<T> taus = task.output(1, 1, steps);
      finite = task.load(a, input);
      if (finite) qr.factor(a, steps, &taus(0, 0), task.workspace);
      if (!finite) task.store(taus, true, taus);
      task.write_back(output, !finite, a);
    }
    return finite ? 0 : n + 1;
  }
};

}  // namespace xla_linalg
