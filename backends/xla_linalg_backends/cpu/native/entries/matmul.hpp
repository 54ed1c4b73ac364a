// matmul. The job's `nrhs` is the length of the contracted axis.
#pragma once

#include "../operands.hpp"

namespace xla_linalg {

template <class T>
class Matmul : public Kernel<T> {
 public:
  explicit Matmul(const Task& task)
      : a_(task.job.rows, task.job.nrhs),
        b_(task.job.nrhs, task.job.columns),
        product_(a_.rows, b_.columns),
        a_input_(task, 0, a_),
        b_input_(task, 1, b_),
        output_(task, 0, product_) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    a_input_.load_if_new(tile);
    b_input_.load_if_new(tile);
    for (int j = 0; j < product_.columns; ++j) {
      int i = 0;
      for (; i + 4 <= product_.rows; i += 4) multiply_rows<4>(i, j);
      for (; i < product_.rows; ++i) multiply_rows<1>(i, j);
    }
    output_.store(tile, false);
    return 0;
  }

 private:
  template <int Count>
  INLINE void multiply_rows(int first, int j) {
    T sums[Count] = {};
    for (int k = 0; k < a_.columns; ++k) {
      const T* column = &a_(first, k);
      for (int i = 0; i < Count; ++i) sums[i] = add_product(sums[i], column[i], b_(k, j));
    }
    for (int i = 0; i < Count; ++i) product_(first + i, j) = sums[i];
  }

  Matrix<T> a_, b_, product_;
  Input<T> a_input_, b_input_;
  Output<T> output_;
};

}  // namespace xla_linalg
