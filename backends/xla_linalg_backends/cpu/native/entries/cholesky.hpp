// cholesky. With `upper` it reads and writes the transpose, since U^T factors A^T.
#pragma once

#include "kernels/thread_warp/cholesky.hpp"

#include "../factored.hpp"

namespace xla_linalg {

template <class T, class Size>
class CholeskyFactor : public Kernel<T> {
 public:
  CholeskyFactor(const Task& task, Size n)
      : input_(task, 0, view_of(cholesky_.rows, n, n), {Part::lower, bool(task.job.upper)}),
        output_(task, 0, view_of(cholesky_.rows, n, n), {Part::lower, bool(task.job.upper)}) {
    cholesky_.n = n;
  }

  ROUTINE Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    for (int i = 0; i < cholesky_.n; ++i) cholesky_.diagonal[i] = real_part(cholesky_.rows[i][i]);
    cholesky_.check_and_eliminate();
    output_.store(tile, cholesky_.info != 0);
    return cholesky_.info;
  }

 private:
  Cholesky<T, Size::most, Thread, Size> cholesky_;
  Input<T> input_;
  Output<T> output_;
};

}  // namespace xla_linalg
