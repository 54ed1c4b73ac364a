// sort_pencil and take_rows: see core/ops/spectral/generalized.py.
#pragma once

#include "../operands.hpp"
#include "kernels/spectral/grading.hpp"
#include "kernels/spectral/sorting.hpp"

namespace xla_linalg {

template <class T>
class SortPencil : public Kernel<T> {
  using Real = RealOf<T>;

 public:
  explicit SortPencil(const Task& task)
      : n_(task.job.columns),
        a_(n_, n_),
        b_(n_, n_),
        units_(n_, 1),
        keys_(n_, 1),
        origins_(n_, 1),
        a_input_(task, 0, a_, {Part::lower}),
        b_input_(task, 1, b_, {Part::lower}),
        a_output_(task, 0, a_),
        b_output_(task, 1, b_),
        positions_(static_cast<int*>(task.outputs[2])) {}

  Ints run(const TileOf<T>& tile) override {
    a_input_.load(tile);
    b_input_.load(tile);
    mirror(a_);
    mirror(b_);
    for (int k = 0; k < n_; ++k) origins_(k, 0) = k;
    if (any(find_pencil_scales<Thread>(a_, b_, units_.entries, keys_.entries, n_))) sort();
    a_output_.store(tile, false);
    b_output_.store(tile, false);
    for (int lane = 0; lane < tile.lanes; ++lane) {
      int* positions = positions_ + tile.matrix(lane) * n_;
      for (int k = 0; k < n_; ++k) positions[origins_(k, 0).template get<ElementOf<T>>(lane)] = k;
    }
    return 0;
  }

 private:
  static void mirror(View<T> x) {
    for (int j = 0; j < x.columns; ++j) {
      x(j, j) = as_diagonal_entry(x(j, j));
      for (int i = j + 1; i < x.rows; ++i) x(j, i) = conjugate(x(i, j));
    }
  }

  void sort() {
    sort_by_network<true>(keys_.entries, n_, [&](int p, int q, Mask where) {
      if (!any(where)) return;
      for (View<T> x : {View<T>(a_), a_.transposed(), View<T>(b_), b_.transposed()})
        swap_columns_if(where, x, p, q);
      swap_if(where, origins_(p, 0), origins_(q, 0));
    });
  }

  int n_;
  Matrix<T> a_, b_;
  Matrix<Real> units_, keys_;
  Matrix<Ints> origins_;
  Input<T> a_input_, b_input_;
  Output<T> a_output_, b_output_;
  int* positions_;
};

// It only copies, so it takes the matrices of a tile in turn.
template <class T>
class TakeRows : public Kernel<T> {
  using Element = ElementOf<T>;
  static constexpr int parts = is_complex<T> ? 2 : 1;

 public:
  explicit TakeRows(const Task& task) : task_(task) {}

  Ints run(const TileOf<T>& tile) override {
    const Job& job = task_.job;
    const Operand &matrices = job.operands[0], &lists = job.operands[1];
    const Index n = job.columns, end = std::min(tile.first + tile.lanes, job.count);
    Element* y = static_cast<Element*>(task_.outputs[0]) + tile.first * n * n * parts;
    for (Index matrix = tile.first; matrix < end; ++matrix) {
      const int* rows = static_cast<const int*>(task_.inputs[1]) + batch_offset(job, lists, matrix);
      const Index start = batch_offset(job, matrices, matrix);
      for (Index i = 0; i < n; ++i) {
        const Index row = start + rows[i * lists.column_stride] * matrices.row_stride;
        const Element* x = static_cast<const Element*>(task_.inputs[0]) + row * parts;
        for (Index j = 0; j < n; ++j, x += matrices.column_stride * parts) {
          *y++ = x[0];
          if constexpr (is_complex<T>) *y++ = matrices.conjugated ? -x[1] : x[1];
        }
      }
    }
    return 0;
  }

 private:
  const Task& task_;
};

}  // namespace xla_linalg
