// svd and svdvals. A wide matrix is transposed, which exchanges U with the transpose of Vh.
#pragma once

#include "../operands.hpp"
#include "kernels/thread_warp/spectral/singular_values.hpp"

namespace xla_linalg {

template <class T>
class Svd : public Kernel<T> {
  using Real = RealOf<T>;

 public:
  Svd(const Task& task, bool with_vectors)
      : columns_(task.job.columns),
        wide_(task.job.rows < columns_),
        m_(max(task.job.rows, columns_)),
        n_(min(task.job.rows, columns_)),
        a_(m_, n_),
        triangle_(n_, starts_with_triangle(m_, n_) * n_),
        taus_(n_, 3),
        left_(m_, with_vectors * (task.job.complete ? m_ : n_)),
        right_(n_, with_vectors * n_),
        band_(n_, 2),
        left_rotations_(right_.columns, n_),
        right_rotations_(right_.columns, n_),
        input_(task, 0, a_, {Part::all, wide_}),
        value_output_(task, with_vectors, band_.transposed().first_rows(1)),
        u_output_(task, 0, wide_ ? right_ : left_),
        vh_output_(task, 2, (wide_ ? left_ : right_).transposed()) {}

  Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    const Ints codes = SingularValues<T>{a_,    taus_,  band_,    left_rotations_, right_rotations_,
                                         left_, right_, triangle_}
                           .solve(columns_);
    value_output_.store(tile, codes != 0);
    u_output_.store(tile, codes != 0);
    vh_output_.store(tile, codes != 0);
    return codes;
  }

 private:
  int columns_;
  bool wide_;
  int m_, n_;
  Matrix<T> a_, triangle_, taus_, left_, right_;
  Matrix<Real> band_, left_rotations_, right_rotations_;
  Input<T> input_;
  Output<Real> value_output_;
  Output<T> u_output_, vh_output_;
};

}  // namespace xla_linalg
