// cholesky. With `upper` it reads and writes the transpose, since U^T factors A^T.
#pragma once

#include "kernels/thread_warp/cholesky.hpp"

#include "../factored.hpp"

namespace xla_linalg {

template <class T, int N>
class CholeskyFactor : public Kernel<T> {
 public:
  CholeskyFactor(const Task& task, int n)
      : input_(task, 0, resized(a_, n, n), {Part::lower, bool(task.job.upper)}),
        output_(task, 0, resized(a_, n, n), {Part::lower, bool(task.job.upper)}),
        strict_(task.job.strict) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    RealOf<T> diagonal[capacity(N)];
    Mask finite = true;
    for (int i = 0; i < a_.rows; ++i) {
      diagonal[i] = real_part(a_.at[i][i]);
      FiniteCheck<T> row;
      for (int j = 0; j <= i; ++j) row.add(a_.at[i][j]);
      finite = finite && row.passed();
    }
    const Ints info = cholesky_in_place(a_, diagonal, finite);
    output_.store(tile, info != 0);
    if (!strict_) return info;
    Mask passed = true;
    if (strict_ == by_condition) {
      passed = definite_condition(resized(a_, a_.rows, a_.rows), diagonal) < most_condition<T>;
    }
    for (int k = 0; k < a_.rows; ++k) {
      const RealOf<T> root = real_part(a_.at[k][k]);
      passed = passed && root * root > diagonal[k] * (pivot_margin<T> * int(a_.rows));
    }
    return flagged_unless(passed, info, a_.rows);
  }

 private:
  Fragment<T, N, N, Thread> a_;
  Input<T> input_;
  Output<T> output_;
  Index strict_;
};

}  // namespace xla_linalg
