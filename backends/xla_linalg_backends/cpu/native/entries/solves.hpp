// solve, and the triangular, LU and Cholesky solves with factors that the caller supplies.
#pragma once

#include "../factored.hpp"

namespace xla_linalg {

// A panel of input 1, in two buffers, since each lane permutes its rows in its own way.
template <class T, int N>
struct RightHandSides {
  using Columns = ColumnFragment<T, N, any_order, Thread>;
  static constexpr Reading in_panels{Part::all, false, false, true};

  RightHandSides(const Task& task, int n, bool permutes)
      : input(task, 1, resized(loaded, n, task.job.panel), in_panels),
        output(task, 0, resized(permutes ? permuted : loaded, n, task.job.panel), in_panels) {}

  // Multiplies by P, whose row i has its one in column origins[i], or by its inverse.
  template <bool Inverse>
  ROUTINE Columns& permute(const Ints* origins) {
    const auto n = loaded.rows;
    const int nrhs = loaded.columns;
    const auto picks = [&](int i, int r) { return Inverse ? origins[r] == i : origins[i] == r; };
    if (N > 0 ||
        nrhs <= 2) {  // A mispredicted branch would cost more than the choices that it skips.
      for (int j = 0; j < nrhs; ++j) {
        n.each_from(0, [&](int i) {
          T entry = loaded.at[j][0];
          n.each_from(1, [&](int r) { entry = choose(picks(i, r), loaded.at[j][r], entry); });
          permuted.at[j][i] = entry;
        });
      }
      return permuted;
    }
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < nrhs; ++j) permuted.at[j][i] = loaded.at[j][0];
      for (int r = 1; r < n; ++r) {
        const Mask picked = picks(i, r);
        if (!any(picked)) continue;
        for (int j = 0; j < nrhs; ++j) {
          permuted.at[j][i] = choose(picked, loaded.at[j][r], permuted.at[j][i]);
        }
      }
    }
    return permuted;
  }

  template <class Sweeps>
  static ROUTINE void solve(const Factors<T, N, Thread>& factors, Columns& x) {
    solve_by_columns<Sweeps>(factors, x);
  }

  Columns loaded, permuted;
  Input<T> input;
  Output<T> output;
};

template <class T, int N>
class Solve : public Kernel<T> {
 public:
  Solve(const Task& task, int n) : lu_(task, n), x_(task, n, true) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    x_.input.load(tile);
    if (lu_.update(tile)) lu_.prepare_divisors();
    x_.template solve<LuSweeps>(lu_, x_.template permute<false>(lu_.origins));
    x_.output.store(tile, lu_.info != 0);
    const Ints codes = lu_.with_small_pivots(lu_.info);
    return lu_.strict == by_condition ? with_large_inverse(codes) : codes;
  }

 private:
  // The right-hand sides have left their first buffer, so the inverse can have it.
  INLINE Ints with_large_inverse(Ints codes) {
    const int n = lu_.order(), panel = x_.loaded.columns;
    const View<T> inverse = resized(x_.loaded, n, n);
    Thread::each_entry(n, n, [&](int i, int j) { inverse(i, j) = from_real<T>(i == j); });
    x_.template solve<LuSweeps>(lu_, x_.loaded);
    x_.loaded.resize(n, panel);
    return lu_.with_large_inverse(inverse, codes);
  }

  TileLu<T, N> lu_;
  RightHandSides<T, N> x_;
};

// The job describes the system as `Sweeps` does, but at run time.
template <class T>
class SolveWithFactors : public Kernel<T> {
 public:
  SolveWithFactors(const Task& task, int n)
      : job_(task.job),
        part_(part_read(job_)),
        input_(task, 0, resized(factors_.matrix, n, n),
               {part_, is_adjoint(job_), is_adjoint(job_)}),
        pivots_(static_cast<const int*>(task.inputs[2])),
        x_(task, n, job_.pivoted) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    if (input_.load_if_new(tile)) prepare_factors();
    const Ints info = job_.pivoted ? max(factors_.info, find_origins(tile)) : factors_.info;
    x_.input.load(tile);
    const bool permutes_first = job_.pivoted && !job_.forward_adjoint;
    sweep(permutes_first ? x_.template permute<false>(factors_.origins) : x_.loaded);
    if (job_.pivoted && !permutes_first) x_.template permute<true>(factors_.origins);
    x_.output.store(tile, info != 0);
    return info;
  }

 private:
  static bool is_adjoint(const Job& job) {
    return job.forward == Sweep::none ? job.backward_adjoint : job.forward_adjoint;
  }

  static Part part_read(const Job& job) {
    if (job.pivoted) return Part::all;
    if (job.forward != Sweep::none) return job.forward == Sweep::unit ? Part::below : Part::lower;
    return job.backward == Sweep::unit ? Part::above : Part::upper;
  }

  bool is_cholesky() const { return job_.forward == job_.backward; }

  void prepare_factors() {
    auto& a = factors_.matrix.at;
    const int n = factors_.matrix.rows;
    const bool mirrors = is_cholesky(), has_diagonal = includes(part_, 0, 0);
    FiniteCheck<T> finite;
    for (int i = 0; i < n; ++i) {
      if (has_diagonal) factors_.pivots[i] = a[i][i];
      for (int j = 0; j < n; ++j) {
        if (includes(part_, i, j)) finite.add(a[i][j]);
        if (mirrors && j < i) a[j][i] = conjugate(a[i][j]);
      }
    }
    factors_.complete(finite.passed(), has_diagonal);
  }

  // Returns the failure codes of the pivots.
  Ints find_origins(const TileOf<T>& tile) {
    const Operand& operand = job_.operands[2];
    const int n = factors_.matrix.rows;
    FailureCheck<Ints> check(n);
    for (int lane = 0; lane < tile.lanes; ++lane) {
      const int* pivots = pivots_ + batch_offset(job_, operand, tile.matrix(lane));
      for (int k = 0; k < n; ++k) {
        exchanges_[k].template set<ElementOf<T>>(lane, pivots[k * operand.column_stride]);
      }
    }
    for (int k = 0; k < n; ++k) exchanges_[k] = check.require_exchange(exchanges_[k], k);
    for (int i = 0; i < n; ++i) {
      factors_.origins[i] = origin_of<Ints>(i, n, [&](int k) { return exchanges_[k]; });
    }
    return check.severity;
  }

  void sweep(typename RightHandSides<T, any_order>::Columns& x) {
    constexpr int none = Sweep::none, unit = Sweep::unit, general = Sweep::general;
    if (is_cholesky()) return x_.template solve<Sweeps<general, general>>(factors_, x);
    if (job_.forward == unit) x_.template solve<Sweeps<unit, none>>(factors_, x);
    if (job_.forward == general) x_.template solve<Sweeps<general, none>>(factors_, x);
    if (job_.backward == unit) x_.template solve<Sweeps<none, unit>>(factors_, x);
    if (job_.backward == general) x_.template solve<Sweeps<none, general>>(factors_, x);
  }

  const Job& job_;
  Part part_;
  Factors<T, any_order, Thread> factors_;
  Ints exchanges_[capacity(any_order)];
  Input<T> input_;
  const int* pivots_;
  RightHandSides<T, any_order> x_;
};

}  // namespace xla_linalg
