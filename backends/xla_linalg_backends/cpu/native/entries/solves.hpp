// solve, and the triangular, LU and Cholesky solves with factors that the caller supplies.
#pragma once

#include <memory>

#include "../factored.hpp"

namespace xla_linalg {

// A panel of input 1, in two buffers, since each lane permutes its rows in its own way.
template <class T, class Size>
class Unknowns {
 public:
  Unknowns(const Task& task, Size n, bool permuted)
      : nrhs(task.job.panel),
        n_(n),
        loaded_(
            new T[nrhs + 1][Size::most]),  // A spare row, since there may be no right-hand sides.
        permuted_(new T[nrhs + 1][Size::most]),
        input_(task, 1, view_of(loaded(), nrhs, n).transposed(), in_panels),
        output_(task, 0, view_of(permuted ? permuted_.get() : loaded(), nrhs, n).transposed(),
                in_panels) {}

  Rows<T, Size> loaded() const { return loaded_.get(); }
  void load(const TileOf<T>& tile) { input_.load(tile); }
  void store(const TileOf<T>& tile, Mask failed) { output_.store(tile, failed); }

  // Multiplies by P, whose row i has its one in column origins[i], or by its inverse.
  template <bool Inverse>
  ROUTINE Rows<T, Size> permute(const Ints* origins) {
    for (int i = 0; i < n_; ++i) {
      for (int r = 0; r < n_; ++r) {
        const Mask picked = Inverse ? origins[r] == i : origins[i] == r;
        if (!Size::unrolls && r > 0 && !any(picked)) continue;
        for (int side = 0; side < nrhs; ++side) {
          T& target = permuted_[side][i];
          target = r == 0 ? loaded_[side][0] : choose(picked, loaded_[side][r], target);
        }
      }
    }
    return permuted_.get();
  }

  const int nrhs;

 private:
  static constexpr Reading in_panels{Part::all, false, false, true};
  Size n_;
  std::unique_ptr<T[][Size::most]> loaded_, permuted_;
  Input<T> input_;
  Output<T> output_;
};

template <class T, class Size>
class Solve : public Kernel<T> {
 public:
  Solve(const Task& task, Size n) : lu_(task, n), triangles_(lu_.rows, n), x_(task, n, true) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    x_.load(tile);
    if (lu_.update(tile)) triangles_.prepare_divisors();
    triangles_.template solve<LuSweeps>(x_.template permute<false>(lu_.origins), x_.nrhs);
    x_.store(tile, lu_.info != 0);
    return lu_.info;
  }

 private:
  TileLu<T, Size> lu_;
  Triangles<T, Size> triangles_;
  Unknowns<T, Size> x_;
};

// The job describes the system as `GivenFactors` has it.
template <class T, class Size>
class SolveWithFactors : public Kernel<T> {
 public:
  SolveWithFactors(const Task& task, Size n)
      : job_(task.job),
        n_(n),
        part_(part_read(job_)),
        input_(task, 0, view_of(rows_, n, n), {part_, is_adjoint(job_), is_adjoint(job_)}),
        pivots_(static_cast<const int*>(task.inputs[2])),
        triangles_(rows_, n),
        x_(task, n, job_.pivoted) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    if (input_.load_if_new(tile)) prepare_factors();
    Verdict<Ints> verdict(n_);
    verdict.severity = severity_;
    if (job_.pivoted) find_origins(tile, verdict);
    x_.load(tile);
    const bool permutes_first = job_.pivoted && !job_.forward_adjoint;
    sweep(permutes_first ? x_.template permute<false>(origins_) : x_.loaded());
    if (job_.pivoted && !permutes_first) x_.template permute<true>(origins_);
    x_.store(tile, verdict.severity != 0);
    return verdict.code(verdict.severity);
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
    Verdict<Ints> verdict(n_);
    FiniteCheck<T> finite;
    for (int i = 0; i < n_; ++i) {
      for (int j = 0; j < n_; ++j) {
        if (includes(part_, i, j)) finite.add(rows_[i][j]);
        if (is_cholesky() && j < i) rows_[j][i] = conjugate(rows_[i][j]);
      }
    }
    verdict.require_finite(finite.passed());
    if (includes(part_, 0, 0)) {
      for (int i = 0; i < n_; ++i) verdict.require_nonzero(rows_[i][i], i);
      triangles_.prepare_divisors();
    }
    severity_ = verdict.severity;
  }

  void find_origins(const TileOf<T>& tile, Verdict<Ints>& verdict) {
    const Operand& operand = job_.operands[2];
    for (int lane = 0; lane < tile.lanes; ++lane) {
      const int* pivots = pivots_ + batch_offset(job_, operand, tile.matrix(lane));
      for (int k = 0; k < n_; ++k) {
        exchanges_[k].template set<ElementOf<T>>(lane, pivots[k * operand.column_stride]);
      }
    }
    for (int k = 0; k < n_; ++k) exchanges_[k] = verdict.require_exchange(exchanges_[k], k);
    for (int i = 0; i < n_; ++i) {
      origins_[i] = origin_of<Ints>(i, n_, [&](int k) { return exchanges_[k]; });
    }
  }

  void sweep(Rows<T, Size> x) {
    constexpr int none = Sweep::none, unit = Sweep::unit, general = Sweep::general;
    if (job_.forward == unit) solve<Sweeps<unit, none>>(x);
    if (job_.forward == general) solve<Sweeps<general, none>>(x);
    if (job_.backward == unit) solve<Sweeps<none, unit>>(x);
    if (is_cholesky()) {
      solve<Sweeps<none, general, is_complex<T>>>(x);
    } else if (job_.backward == general) {
      solve<Sweeps<none, general>>(x);
    }
  }

  template <class Sweeps>
  void solve(Rows<T, Size> x) {
    triangles_.template solve<Sweeps>(x, x_.nrhs);
  }

  const Job& job_;
  Size n_;
  Part part_;
  T rows_[Size::most][Size::most];
  Ints exchanges_[Size::most], origins_[Size::most], severity_;
  Input<T> input_;
  const int* pivots_;
  Triangles<T, Size> triangles_;
  Unknowns<T, Size> x_;
};

}  // namespace xla_linalg
