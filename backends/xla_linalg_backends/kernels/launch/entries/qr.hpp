// QR factorisations, and products with their Q.
#pragma once

#include "../../thread_warp/qr.hpp"
#include "../reflected.hpp"
#include "../warp_kernel.hpp"

namespace xla_linalg {

template <class Config, int Count>
struct ReflectorTiles {
  SharedTile<Config, Count, Config::m> vectors;
  SharedTile<Config, 1, Count> taus;

  INLINE auto of(const WarpTask<Config>& task) {
    return Reflectors<typename Config::T, Config::m, Count, Group<Config::lanes>>{task[vectors],
                                                                                  task[taus]};
  }
};

// qr with a Q of `Config::q_columns` columns, or geqrf if that is 0.
template <class Config>
struct Qr : WarpKernel<Config, Qr<Config>> {
  static constexpr int m = Config::m, n = Config::n, q_columns = Config::q_columns;
  static constexpr bool packed = q_columns == 0;

  struct Shared {
    union {
      SharedTile<Config, m, n> a;
      SharedTile<Config, packed ? m : q_columns, n> r;
      SharedTile<Config, m, packed ? 1 : q_columns> q;
    };
    ReflectorTiles<Config, (m < n ? m : n)> reflectors;
  };

  static INLINE void compute(const WarpTask<Config>& task, Shared& shared) {
    task.load(shared.a);
    const auto q = shared.reflectors.of(task);
    const auto r = qr<packed>(to_columns(task[shared.a]), q);
    task.store(packed ? 0 : 1, shared.r, r.matrix);
    if constexpr (packed) task.store(1, shared.reflectors.taus);
    if constexpr (!packed) task.store(0, shared.q, q.template first_columns<q_columns>());
    task.report(r.info);
  }
};

// ormqr and orgqr, a lane to a column.
template <class Config>
struct ReflectColumns : WarpKernel<Config, ReflectColumns<Config>, Tasks::matrices_and_columns> {
  using T = typename Config::T;
  using Operand = Reflected<Config>;

  struct Shared {
    SharedTile<Config, Config::m, Config::n> packed;
    ReflectorTiles<Config, Config::reflectors> reflectors;
  };

  static INLINE void compute(const WarpTask<Config>& task, Shared& shared) {
    task.load(shared.packed, shared.reflectors.taus);
    const auto q = shared.reflectors.of(task);
    const bool finite = q.template unpack<Operand::conjugated>(task[shared.packed]);
    task.report(finite ? 0 : Config::n + 1);
    if (!task.active()) return;
    const auto source = Operand::source(task.arguments, task.matrix());
    task.each_column([&](Index j) {
      ColumnFragment<T, Config::m, 1, Thread> x;
      x.fill([&](int i, int) { return source(i, j); });
      q.template apply_all<Operand::adjoint>(x);
      x.set_nan_if(!finite);
      const auto result = Operand::template result<Index>(task.arguments, task.matrix(), j, 1);
      x.each([&](int i, int, T y) { result(i, 0) = y; });
    });
  }
};

}  // namespace xla_linalg
