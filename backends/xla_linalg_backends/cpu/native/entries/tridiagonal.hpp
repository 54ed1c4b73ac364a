// solve_tridiagonal, by Gaussian elimination with partial pivoting, as LAPACK's gtsv.
#pragma once

#include <memory>
#include <type_traits>

#include "../operands.hpp"
#include "kernels/in_memory/tridiagonal_elimination.hpp"

namespace xla_linalg {

// The operands give entries as matrices do, and a band is one row. `upper` gets the two bands above
// U's diagonal. Each row of U is divided by its pivot at once, while the next pivot is awaited.
template <class T, class Operand>
ROUTINE IntOf<T> solve_tridiagonal(Operand diagonal, Operand below, Operand above, Operand b,
                                   T* upper, View<T> x) {
  using Int = IntOf<T>;
  const int n = x.rows;
  TridiagonalElimination<T> elimination{diagonal(0, 0), n > 1 ? above(0, 0) : T{}};
  FiniteCheck<T> finite;
  finite.add(elimination.head), finite.add(elimination.beside);
  BoolOf<T> is_singular = false;
  for (int j = 0; j < x.columns; ++j) x(0, j) = b(0, j);
  for (int i = 0; i < n - 1; ++i) {
    const T row[] = {below(0, i), diagonal(0, i + 1), i < n - 2 ? above(0, i + 1) : T{}};
    finite.add(row[0]), finite.add(row[1]), finite.add(row[2]);
    const auto step = elimination.next(row[0], row[1], row[2]);
    const T pivot = step.upper[0];
    is_singular = is_singular || is_zero(pivot);
    upper[2 * Index(i)] = quotient(step.upper[1], pivot);
    upper[2 * Index(i) + 1] = quotient(step.upper[2], pivot);
    for (int j = 0; j < x.columns; ++j) {
      T first = x(i, j), second = b(i + 1, j);
      swap_if(step.swaps, first, second);
      x(i, j) = quotient(first, pivot);
      x(i + 1, j) = minus_rounded_product(second, step.multiplier, first);
    }
  }
  is_singular = is_singular || is_zero(elimination.head);
  for (int j = 0; j < x.columns; ++j) x(n - 1, j) = quotient(x(n - 1, j), elimination.head);
  for (int i = n - 2; i >= 0; --i) {
    const T near = upper[2 * Index(i)], far = upper[2 * Index(i) + 1];
    for (int j = 0; j < x.columns; ++j) {
      const T rest = i < n - 2 ? minus_rounded_product(x(i, j), far, x(i + 2, j)) : x(i, j);
      x(i, j) = minus_rounded_product(rest, near, x(i + 1, j));
    }
  }
  return choose(finite.passed(), choose(is_singular, Int(1), Int(0)), Int(n + 1));
}

template <class T>
class ShortTridiagonal : public Kernel<T> {
 public:
  explicit ShortTridiagonal(const Task& task)
      : x_(task.job.columns, task.job.nrhs),
        diagonal_(1, x_.rows),
        below_(1, x_.rows - 1),
        above_(1, x_.rows - 1),
        upper_(2, x_.rows),
        inputs_{{task, 0, diagonal_}, {task, 1, below_}, {task, 2, above_}, {task, 3, x_}},
        output_(task, 0, x_) {}

  Ints run(const TileOf<T>& tile) override {
    for (Input<T>& input : inputs_) input.load(tile);
    const Ints codes =
        solve_tridiagonal<T, View<T>>(diagonal_, below_, above_, x_, upper_.entries, x_);
    output_.store(tile, codes != 0);
    return codes;
  }

 private:
  Matrix<T> x_, diagonal_, below_, above_, upper_;
  Input<T> inputs_[4];
  Output<T> output_;
};

// Takes a tile's systems in turn, where they lie. Packs of them would not fit the cache.
template <class T>
class LongTridiagonal : public Kernel<T> {
  using Element = ElementOf<T>;
  using Scalar = std::conditional_t<is_complex<T>, Complex<Element>, Element>;
  static constexpr int parts = is_complex<T> ? 2 : 1;

  struct Source {
    const Element* data;
    Index down, across;
    bool conjugated;

    INLINE Scalar operator()(int i, int j) const {
      Scalar entry;  // An array of complex numbers may be aligned only as their parts are.
      __builtin_memcpy(&entry, data + (i * down + j * across) * parts, sizeof entry);
      return conjugate_if(conjugated, entry);
    }
  };

 public:
  explicit LongTridiagonal(const Task& task)
      : task_(task), upper_(new Scalar[2 * task.job.columns]) {}

  Ints run(const TileOf<T>& tile) override {
    const int n = task_.job.columns, k = task_.job.nrhs;
    Ints codes = 0;
    for (int lane = 0, code = 0; lane < tile.lanes; ++lane) {
      const Index matrix = tile.first + lane;
      if (matrix < task_.job.count) {
        const View<Scalar> x{static_cast<Scalar*>(task_.outputs[0]) + matrix * n * k, n, k, k, 1};
        code = solve_tridiagonal(source(0, matrix), source(1, matrix), source(2, matrix),
                                 source(3, matrix), upper_.get(), x);
        if (code) std::fill_n(x.entries, Index(n) * k, not_a_number<Scalar>());
      }
      codes.set<Element>(lane, code);
    }
    return codes;
  }

 private:
  Source source(int position, Index matrix) const {
    const Operand& operand = task_.job.operands[position];
    const Index offset = batch_offset(task_.job, operand, matrix) * parts;
    return {static_cast<const Element*>(task_.inputs[position]) + offset, operand.row_stride,
            operand.column_stride, operand.conjugated != 0};
  }

  const Task& task_;
  std::unique_ptr<Scalar[]> upper_;
};

template <class T>
Kernel<T>* make_tridiagonal(const Task& task) {
  constexpr Index most_packs = 4096;
  const bool is_long = task.job.columns * (5 + task.job.nrhs) > most_packs;
  if (is_long && !task.has_slots) return new LongTridiagonal<T>(task);
  return new ShortTridiagonal<T>(task);
}

}  // namespace xla_linalg
