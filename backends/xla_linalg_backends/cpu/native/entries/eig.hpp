// eig and eigvals.
#pragma once

#include "../operands.hpp"
#include "kernels/eig/solver.hpp"

namespace xla_linalg {

template <class T>
class Eig : public Kernel<T> {
  using Value = eig::ComplexOf<T>;

 public:
  Eig(const Task& task, bool with_vectors)
      : n_(task.job.columns),
        a_(n_, n_),
        schur_form_((n_ + eig::spare_rows) | 1, n_),
        schur_vectors_(with_vectors ? n_ : 0, n_),
        values_(1, n_),
        vectors_(schur_vectors_.rows, n_),
        scratch_(schur_vectors_.rows, is_complex<T> ? 0 : n_),
        input_(task, 0, a_),
        value_output_(task, 0, values_),
        vector_output_(task, 1, vectors_) {}

  Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    const Ints codes = solve();
    value_output_.store(tile, codes != 0);
    vector_output_.store(tile, codes != 0);
    return codes;
  }

 private:
  ROUTINE Ints solve() {
    eig::Solver<T, Thread> solver(schur_form_.first_rows(n_), schur_vectors_, &values_(0, 0));
    const Ints codes = solver.solve(View<T>(a_), [&] { return View<RealOf<T>>(scratch_); });
    vectors_.each(
        [&](int i, int j) { vectors_(i, j) = solver.vector_entry(schur_vectors_, i, j); });
    for (int j = 0; j < n_; ++j) values_(0, j) = solver.value(j);
    return codes;
  }

  int n_;
  Matrix<T> a_, schur_form_, schur_vectors_;
  Matrix<Value> values_, vectors_;
  Matrix<RealOf<T>> scratch_;
  Input<T> input_;
  Output<Value> value_output_, vector_output_;
};

}  // namespace xla_linalg
