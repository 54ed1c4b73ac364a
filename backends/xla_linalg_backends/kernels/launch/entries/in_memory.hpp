// cholesky_update, ldl_factor, ldl_solve and qr_pivoted, for sizes that are known at run time.
// cuda/specs/in_memory.py adds up what each allocates.
#pragma once

#include "../../in_memory/cholesky_update.hpp"
#include "../../in_memory/ldl.hpp"
#include "../../in_memory/pivoted_qr.hpp"
#include "../block_kernel.hpp"
#include "../strict.hpp"

namespace xla_linalg {

// Gives `Entry::solve` a task whose workspace is its group's own.
template <class Config, class Entry>
struct InMemory : GroupKernel<Config, Entry> {
  using T = typename Config::T;
  using Threads = GroupInBlock<Config::lanes>;
  using Task = GroupTask<Config>;

  struct Shared {};

  static INLINE int compute(Task task, Shared&) {
    task.workspace += Threads::index() * int(task.arguments.shared_per_matrix);
    return Entry::solve(task, int(task.arguments.columns));
  }

  // Its columns are an odd number of entries apart. Ends with a barrier.
  template <int Input>
  static INLINE View<T> copied(Task& task, int rows, int columns) {
    const View<T> x{task.template allocate<T>((rows | 1) * columns), rows, columns, 1, rows | 1};
    Threads::transfer(rows, columns, task.template input<Input>(),
                      [&](int i, int j, T entry) { x(i, j) = entry; });
    Threads::sync();
    return x;
  }

  static INLINE void store_lower(const Task& task, View<T> x, int code) {
    task.store(task.output(0, x.rows, x.rows), code != 0,
               [&](int i, int j) { return choose(i >= j, x(i, j), T{}); });
  }

  static INLINE void store_indices(const Task& task, int position, const int* indices, int n) {
    const auto output = task.template output<int>(position, 1, n);
    Threads::each(0, task.writes * n, [&](int k) { output(0, k) = indices[k]; });
  }
};

template <class Config>
struct CholeskyUpdate : InMemory<Config, CholeskyUpdate<Config>> {
  using Base = InMemory<Config, CholeskyUpdate>;

  static INLINE int solve(GroupTask<Config>& task, int n) {
    const auto l = Base::template copied<0>(task, n, n);
    const auto v = Base::template copied<1>(task, n, int(task.arguments.nrhs));
    const int code = update_cholesky<typename Base::Threads>(l, v, Config::downdates != 0);
    Base::store_lower(task, l, code);
    return code;
  }
};

template <class Config>
struct LdlFactor : InMemory<Config, LdlFactor<Config>> {
  using Base = InMemory<Config, LdlFactor>;
  using T = typename Config::T;

  static INLINE int solve(GroupTask<Config>& task, int n) {
    const auto a = Base::template copied<0>(task, n, n);
    const Ldl<T, typename Base::Threads> ldl{a, task.template allocate<int>(n)};
    const int code = ldl.factor(task.template allocate<T>(2 * n));
    Base::store_lower(task, a, code);
    Base::store_indices(task, 1, ldl.pivots, n);
    if (Config::strict && !ldl.has_pivots(nearness<RealOf<T>>)) return n + 7;
    return code;
  }
};

template <class Config>
struct LdlSolve : InMemory<Config, LdlSolve<Config>> {
  using Base = InMemory<Config, LdlSolve>;
  using Threads = typename Base::Threads;

  static INLINE int solve(GroupTask<Config>& task, int n) {
    int* const pivots = task.template allocate<int>(n);
    const auto given = task.template input<2>();
    Threads::each(0, n, [&](int k) { pivots[k] = given(0, k); });
    const auto a = Base::template copied<0>(task, n, n);
    const auto x = Base::template copied<1>(task, n, int(task.arguments.nrhs));
    const int code = Ldl<typename Config::T, Threads>{a, pivots}.solve(x);
    task.store(task.output(0, n, x.columns), code != 0, x);
    return code;
  }
};

template <class Config>
struct QrPivoted : InMemory<Config, QrPivoted<Config>> {
  using Base = InMemory<Config, QrPivoted>;
  using T = typename Config::T;

  static INLINE int solve(GroupTask<Config>& task, int n) {
    const int m = task.arguments.rows, r = min(m, n);
    const auto a = Base::template copied<0>(task, m, n);
    const PivotedQr<T, typename Base::Threads> qr{
        a, task.template allocate<T>(m), task.template allocate<T>(n),
        task.template allocate<RealOf<T>>(n), task.template allocate<int>(n)};
    const int code = qr.factor();
    task.store(task.output(1, r, n), code != 0,
               [&](int i, int j) { return choose(i <= j, a(i, j), T{}); });
    Base::Threads::sync();
    qr.replace_r_by_q();
    task.store(task.output(0, m, r), code != 0, a);
    Base::store_indices(task, 2, qr.order, n);
    return code;
  }
};

}  // namespace xla_linalg
