// eigh and eigvalsh.
#pragma once

#include "../operands.hpp"
#include "kernels/thread_warp/graded/solver.hpp"
#include "kernels/thread_warp/spectral/hermitian_eigen.hpp"

namespace xla_linalg {

template <class T>
class Eigh : public Kernel<T> {
  using Real = RealOf<T>;

 public:
  Eigh(const Task& task, bool with_vectors)
      : n_(task.job.columns),
        a_(n_, n_),
        scratch_(n_, 2),
        vectors_(n_, with_vectors ? n_ : 0),
        band_(n_, 2),
        rotations_(vectors_.columns, n_),
        graded_a_(n_, n_),
        graded_vectors_(vectors_.columns, n_),
        graded_values_(n_, 1),
        graded_rotations_(n_ / 2 + 1, 1),
        input_(task, 0, a_, {Part::lower}),
        value_output_(task, 0, band_.transposed().first_rows(1)),
        vector_output_(task, 1, vectors_) {}

  Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    const Mask graded = is_graded<T>(a_);
    const Ints codes = any(graded) ? solve_some_graded(graded) : solve();
    value_output_.store(tile, codes != 0);
    vector_output_.store(tile, codes != 0);
    return codes;
  }

 private:
  Ints solve() { return HermitianEigen<T>{a_, scratch_, band_, rotations_, vectors_}.solve(); }

  ROUTINE Ints solve_some_graded(Mask graded) {
    const GradedThreadSolver<T> solver{graded_a_, graded_vectors_, graded_rotations_.entries,
                                       graded_values_.entries};
    const Ints own_codes = solver.solve(a_, graded);
    const Ints codes = any(!graded) ? solve() : own_codes;
    for (int k = 0; k < n_; ++k) band_(k, 0) = choose(graded, graded_values_(k, 0), band_(k, 0));
    vectors_.each([&](int i, int j) {
      vectors_(i, j) = choose(graded, graded_vectors_(i, j), vectors_(i, j));
    });
    return choose(graded, own_codes, codes);
  }

  int n_;
  Matrix<T> a_, scratch_, vectors_;
  Matrix<Real> band_, rotations_;
  Matrix<T> graded_a_, graded_vectors_;
  Matrix<Real> graded_values_;
  Matrix<JacobiRotation<T>> graded_rotations_;
  Input<T> input_;
  Output<Real> value_output_;
  Output<T> vector_output_;
};

}  // namespace xla_linalg
