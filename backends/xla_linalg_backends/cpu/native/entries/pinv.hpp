// pinv. A wide matrix is transposed, and so is its result.
#pragma once

#include "../operands.hpp"
#include "kernels/thread_warp/spectral/cutoff.hpp"
#include "kernels/thread_warp/spectral/singular_values.hpp"

namespace xla_linalg {

template <class T>
class Pinv : public Kernel<T> {
  using Real = RealOf<T>;

 public:
  explicit Pinv(const Task& task)
      : job_(task.job),
        m_(max(job_.rows, job_.columns)),
        n_(min(job_.rows, job_.columns)),
        a_(m_, n_),
        taus_(n_, 2),
        left_(m_, n_),
        right_(n_, n_),
        band_(n_, 2),
        left_rotations_(n_, n_),
        right_rotations_(n_, n_),
        input_(task, 0, a_, {Part::all, job_.rows < job_.columns}),
        output_(task, 0, job_.rows < job_.columns ? a_ : a_.transposed()) {}

  Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    // Scaled beforehand, the greatest value and so the cut-off cannot overflow.
    const auto normalization =
        Normalization<T>::of([&](auto visit) { a_.each([&](int i, int j) { visit(a_(i, j)); }); });
    const SingularValues<T> svd{a_, taus_, band_, left_rotations_, right_rotations_, left_, right_};
    const Ints codes = normalization.code(svd.solve(job_.columns) == 0, job_.columns);
    const Cutoff<Real> cutoff(band_(0, 0), job_.tolerance, normalization.factor);
    for (int k = 0; k < n_; ++k) {
      const Real weight = cutoff.inverse(band_(k, 0));
      for (int j = 0; j < n_; ++j) right_(j, k) = scale(right_(j, k), weight);
    }
    a_.each([&](int i, int j) {
      T sum{};
      for (int k = 0; k < n_; ++k) sum = add_product(sum, left_(i, k), right_(j, k));
      a_(i, j) = scale(conjugate(sum), cutoff.late);
    });
    output_.store(tile, codes != 0);
    return codes;
  }

 private:
  const Job& job_;
  int m_, n_;
  Matrix<T> a_, taus_, left_, right_;
  Matrix<Real> band_, left_rotations_, right_rotations_;
  Input<T> input_;
  Output<T> output_;
};

}  // namespace xla_linalg
