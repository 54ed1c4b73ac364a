// One matrix of a batch: its operands and results, its scratch memory, and the calls of LAPACK.
#pragma once

#include <cstdlib>
#include <new>
#include <utility>

#include "../pages.hpp"
#include "squares.hpp"

namespace xla_linalg::lapack {

// Fortran takes each argument by address, and then the length of each string. No routine of ours
// has more than four.
template <class... Values>
INLINE void call(Function routine, Values... values) {
  const auto address = [](auto& value) -> void* {
    if constexpr (std::is_pointer_v<std::remove_reference_t<decltype(value)>>) {
      return value;
    } else {
      return &value;
    }
  };
  using Length = std::size_t;
  using Routine = void (*)(decltype(address(values))..., Length, Length, Length, Length);
  reinterpret_cast<Routine>(routine)(address(values)..., 1, 1, 1, 1);
}

// Blocks of memory that last as long as it does.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    while (last_) std::free(std::exchange(last_, *static_cast<void**>(last_)));
  }

  __attribute__((noinline)) void* take(Index bytes) {
    void* block = std::malloc(bytes + 2 * alignment);
    if (!block) throw std::bad_alloc();
    *static_cast<void**>(block) = std::exchange(last_, block);
    char* start = static_cast<char*>(block) + alignment;
    start += -reinterpret_cast<std::uintptr_t>(start) % alignment;
    prefer_huge_pages(start, bytes);
    return start;
  }

 private:
  static constexpr Index alignment = 64;  // MKL's order of summation depends on it.
  void* last_ = nullptr;                  // Each block starts with the address of the one before.
};

// The memory of one matrix, in the precision computed in.
class Operands {
 public:
  __attribute__((noinline)) Operands(const Job& job, const Arguments& arguments, Index matrix)
      : job(job) {
    for (int k = 0; k < job.input_count; ++k) {
      const Input& x = job.inputs[k];
      inputs_[k] = {arguments.arrays[k] + job.offset(k, matrix), x.row_stride, x.column_stride};
      if (job.widens && x.is_floating) widen(x, inputs_[k]);
    }
    for (int k = 0; k < job.output_count; ++k) {
      const Output& y = job.outputs[k];
      results_[k] = outputs_[k] = arguments.arrays[job.input_count + k] + matrix * y.bytes;
      if (job.widens && y.is_floating) outputs_[k] = scratch_.take(2 * y.bytes);
    }
  }

  __attribute__((noinline)) void round_results() const {
    for (int k = 0; k < job.output_count; ++k) {
      if (outputs_[k] == results_[k]) continue;
      const Index count = job.outputs[k].bytes / sizeof(float);
      std::copy_n(static_cast<double*>(outputs_[k]), count, static_cast<float*>(results_[k]));
    }
  }

  template <class T>
  Matrix<T> input(int k) const {
    const auto& [data, row_stride, column_stride] = inputs_[k];
    const Input& x = job.inputs[k];
    return {static_cast<T*>(data), x.rows, x.columns, row_stride, column_stride, !!x.conjugated};
  }

  // It lies by rows.
  template <class T>
  Matrix<T> output(int k, Index rows = 1, Index columns = 1) const {
    return {static_cast<T*>(outputs_[k]), rows, columns, columns, 1};
  }

  // It lies by columns.
  template <class T>
  Matrix<T> scratch(Index rows, Index columns = 1) {
    return {static_cast<T*>(scratch_.take(rows * columns * sizeof(T))), rows, columns, 1, rows};
  }

  template <class T>
  Matrix<T> copied(Matrix<T> a) {
    const Matrix<T> to = scratch<T>(a.rows, a.columns);
    copy(a, to);
    return to;
  }

  // Returns a matrix that lies by columns, and that `deliver` turns into this output.
  template <class T>
  Matrix<T> staged(Matrix<T> output) {
    if (output.rows == output.columns) return output.transposed();
    return scratch<T>(output.rows, output.columns);
  }

  // Calls `routine(work, length, info)` twice, first to ask for the length of its workspace.
  template <class T, class Routine>
  bool with_workspace(Routine routine) {
    T best = 0;
    Index info = 0;
    routine(&best, Index(-1), &info);
    // In single precision the answer may have been rounded down.
    const Index length = Index(double(std::real(best)) * (1 + 0x1p-22)) + 1;
    routine(scratch<T>(length).data, length, &info);
    return info == 0;
  }

  const Job& job;

 private:
  struct Strided {
    void* data;
    Index row_stride, column_stride;
  };

  void widen(const Input& x, Strided& place) {
    const Index parts = 1 + job.is_complex, length = x.columns * parts;
    double* wide = scratch<double>(x.rows, length).data;
    for (Index i = 0; i < x.rows; ++i) {
      const float* row = static_cast<float*>(place.data) + i * x.row_stride * parts;
      if (x.column_stride == 1) {
        std::copy_n(row, length, wide + i * length);
        continue;
      }
      for (Index j = 0; j < x.columns; ++j) {
        std::copy_n(row + j * x.column_stride * parts, parts, wide + i * length + j * parts);
      }
    }
    place = {wide, x.columns, 1};
  }

  Scratch scratch_;
  Strided inputs_[most_inputs];
  void *outputs_[most_outputs], *results_[most_outputs];
};

template <class T>
void deliver(Matrix<T> staged, Matrix<T> output) {
  staged.data == output.data ? transpose_in_place(output.data, output.rows) : copy(staged, output);
}

}  // namespace xla_linalg::lapack
