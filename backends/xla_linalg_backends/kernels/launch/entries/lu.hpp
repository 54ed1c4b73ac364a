// The kernels that start from an LU factorisation.
#pragma once

#include "../../thread_warp/determinant.hpp"
#include "../strict.hpp"
#include "substitute.hpp"

namespace xla_linalg {

// lu_factor of square matrices. Singular is no failure.
template <class Config>
struct LuFactor : WarpKernel<Config, LuFactor<Config>> {
  static constexpr int n = Config::n;

  struct Shared {
    SquareTile<Config> a;
    SharedTile<Config, 1, n, int> pivots;
  };

  static INLINE void compute(const WarpTask<Config>& task, Shared& shared) {
    task.load(shared.a);
    const Strict<Config> strict(task[shared.a]);
    auto lu = lu_factor(task[shared.a]);
    const bool finite = lu.info <= n;
    task.report(finite ? 0 : lu.info);
    report_unless(task, strict.has_pivots(lu));
    lu.list_exchanges([&](int k, int row) {
      if (Group<Config::lanes>::rank() == 0) task[shared.pivots](0, k) = (finite ? row : k) + 1;
    });
    lu.matrix.set_nan_if(!finite);
    scatter_rows(lu.matrix, lu.positions, task[shared.a]);
    task.store(0, shared.a);
    task.store(1, shared.pivots);
  }
};

// inv, and with `Config::with_slogdet` the sign and log of the determinant too.
template <class Config>
struct Inverse : WarpKernel<Config, Inverse<Config>> {
  using T = typename Config::T;
  using Shared = FactorTiles<Config>;

  static INLINE void compute(const WarpTask<Config>& task, Shared& shared) {
    task.load(shared.a);
    const Strict<Config> strict(task[shared.a]);
    const auto lu = lu_factor(task[shared.a]);
    task.report(lu.info);
    if constexpr (Config::with_slogdet) {
      const Determinant<T> determinant(lu);
      task.store_scalar(1, determinant.sign(), lu.info != 0);
      task.store_scalar(2, determinant.log_modulus(), lu.info != 0);
    }
    ColumnFragment<T, Config::n, Config::n, Group<Config::lanes>> inverse;
    invert(readable_by_all(lu, task[shared.a], shared.table), inverse);
    report_unless(task, strict.is_bounded(inverse));
    task.store(0, shared.a, inverse);
  }
};

// solve with one right-hand side.
template <class Config>
struct SolveVector : WarpKernel<Config, SolveVector<Config>> {
  struct Shared {
    SquareTile<Config> a;
    SharedTile<Config, Config::n, 1> b;
  };

  static INLINE void compute(const WarpTask<Config>& task, Shared& shared) {
    task.load(shared.a, shared.b);
    const auto x = solve(task[shared.a], task[shared.b]);
    task.report(x.info);
    task.store(0, shared.b, x.matrix);
  }
};

// solve with any number of them.
template <class Config>
struct SolveColumns : WarpKernel<Config, SolveColumns<Config>, Tasks::matrices_and_columns> {
  using Shared = FactorTiles<Config>;

  static INLINE void compute(const WarpTask<Config>& task, Shared& shared) {
    task.load(shared.a);
    const Strict<Config> strict(task[shared.a]);
    const auto lu = lu_factor(task[shared.a]);
    const bool has_pivots = strict.has_pivots(lu);
    solve_each_column<LuSweeps, false>(task, shared, lu);
    report_unless(task, has_pivots);
  }
};

// As det does, or with `Config::logarithmic` slogdet. Singular is no failure for either.
template <class Config, class T>
INLINE void store_determinant(const WarpTask<Config>& task, const Determinant<T>& x, int n) {
  task.report(x.is_finite() ? 0 : n + 1);
  task.store_scalar(0, Config::logarithmic ? x.sign() : x.value());
  if constexpr (Config::logarithmic) task.store_scalar(1, x.log_modulus());
}

template <class Config>
struct Det : WarpKernel<Config, Det<Config>> {
  using Shared = SquareTile<Config>;

  static INLINE void compute(const WarpTask<Config>& task, Shared& a) {
    task.load(a);
    const Strict<Config> strict(task[a]);
    const auto lu = lu_factor(task[a]);
    store_determinant(task, Determinant<typename Config::T>(lu), Config::n);
    report_unless(task, strict.has_pivots(lu));
  }
};

// The same from LU factors of any size. A warp takes a matrix.
template <class Config>
struct LuDet : WarpKernel<Config, LuDet<Config>> {
  using T = typename Config::T;
  using Warp = Group<32>;
  struct Shared {};

  static INLINE void compute(const WarpTask<Config>& task, Shared&) {
    const int n = task.arguments.columns;
    const auto lu = task.template input<0>();
    const auto pivots = task.template input<1>();
    Determinant<T> determinant;
    FailureCheck check(n);
    FiniteCheck<T> finite;
    int exchanges = 0;
    for (int k = Warp::rank(); k < n; k += Warp::size) {
      const T pivot = lu(k, k);
      determinant.include(pivot);
      finite.add(pivot);
      check.require_nonzero(pivot, k);
      exchanges += pivots(0, k) != k + 1;
    }
    check.require_finite(finite.passed());
    const int info = check.code(Warp::maximum(check.severity));
    determinant.template combine<Warp>(Warp::sum(exchanges), info, n);
    store_determinant(task, determinant, n);
  }
};

}  // namespace xla_linalg
