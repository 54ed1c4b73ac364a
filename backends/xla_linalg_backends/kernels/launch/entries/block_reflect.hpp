// ormqr and orgqr of any size, a block to a range of columns.
#pragma once

#include "../../block/qr.hpp"
#include "../reflected.hpp"
#include "../block_kernel.hpp"

namespace xla_linalg {

template <class Config>
struct BlockReflect : BlockKernel<Config, BlockReflect<Config>, Tasks::matrices_and_columns> {
  using T = typename Config::T;
  using Operand = Reflected<Config>;
  using Shared = block::BlockReflector<T, Config::width, Config::span>;

  static INLINE int compute(BlockTask<Config> task, Shared& reflector) {
    const auto packed = task.template input<0>();
    const auto taus = task.template input<1>();
    const auto source = Operand::source(task.arguments, task.matrix);
    const auto output =
        Operand::template result<int>(task.arguments, task.matrix, task.first_column, task.nrhs);
    const NarrowView<T> c = task.working_copy(output);
    task.store(c, false, [&](int i, int j) { return source(i, task.first_column + j); });
    const bool finite = reflector.template multiply_by_q<Operand::adjoint>(
        [&](int i, int j) { return conjugate_if(Operand::conjugated, packed(i, j)); },
        [&](int k) { return conjugate_if(Operand::conjugated, taus(0, k)); },
        task.arguments.reflectors, c, task.workspace,
        Operand::identity ? task.first_column : 0x7fffffff);
    task.write_back(output, !finite, c);
    return finite ? 0 : task.arguments.columns + 1;
  }
};

}  // namespace xla_linalg
