// eig, eigvals, and the complex and real Schur forms.
#pragma once

#include <optional>

#include "../operands.hpp"
#include "kernels/eig/solver.hpp"

namespace xla_linalg {

template <class T>
class Eig : public Kernel<T> {
  using Value = eig::ComplexOf<T>;

 public:
  Eig(const Task& task, bool with_vectors, bool is_schur, bool is_real = false)
      : n_(task.job.columns),
        is_schur_(is_schur),
        a_(n_, n_),
        schur_form_((n_ + eig::spare_rows) | 1, n_),
        schur_vectors_(with_vectors ? n_ : 0, n_),
        values_(1, n_),
        vectors_(schur_vectors_.rows, n_),
        complex_form_(is_schur ? n_ : 0, n_),
        scratch_(schur_vectors_.rows, is_complex<T> ? 0 : n_),
        input_(task, 0, a_),
        value_output_(task, 0, is_schur ? complex_form_ : values_),
        vector_output_(task, 1, vectors_) {
    if (!is_real) return;
    real_form_.emplace(task, 0, schur_form_.first_rows(n_));
    real_vectors_.emplace(task, 1, schur_vectors_);
  }

  Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    const Ints codes = solve();
    if (real_form_) {
      real_form_->store(tile, codes != 0), real_vectors_->store(tile, codes != 0);
    } else {
      value_output_.store(tile, codes != 0), vector_output_.store(tile, codes != 0);
    }
    return codes;
  }

 private:
  ROUTINE Ints solve() {
    eig::Solver<T, Thread> solver(schur_form_.first_rows(n_), schur_vectors_, &values_(0, 0),
                                  is_schur_);
    const Ints codes = solver.solve(View<T>(a_), [&] { return View<RealOf<T>>(scratch_); });
    if constexpr (!is_complex<T>) {
      if (real_form_) return solver.standardize(), codes;
    }
    complex_form_.each([&](int i, int j) {
      complex_form_(i, j) = solver.schur_form_entry(i, j);
      vectors_(i, j) = solver.schur_vector_entry(i, j);
    });
    if (is_schur_) return codes;
    vectors_.each(
        [&](int i, int j) { vectors_(i, j) = solver.vector_entry(schur_vectors_, i, j); });
    for (int j = 0; j < n_; ++j) values_(0, j) = solver.value(j);
    return codes;
  }

  int n_;
  bool is_schur_;
  Matrix<T> a_, schur_form_, schur_vectors_;
  Matrix<Value> values_, vectors_, complex_form_;
  Matrix<RealOf<T>> scratch_;
  Input<T> input_;
  Output<Value> value_output_, vector_output_;
  std::optional<Output<T>> real_form_, real_vectors_;  // in place of those two
};

}  // namespace xla_linalg
