// A block copies or fills a matrix of an output, and reports its failure code.
#pragma once

#include "../launch/batch.hpp"

namespace xla_linalg::block {

// Ends with a barrier. Returns whether every entry is finite.
template <class T, class Load>
INLINE bool copy_finite(int rows, int columns, Load load, OutputMatrix<T> target) {
  FiniteCheck<T> finite;
  Block::transfer(rows, columns, load, [&](int i, int j, T value) {
    finite.add(value);
    target(i, j) = value;
  });
  return !any(!finite.passed());
}

template <class T>
INLINE void fill_with_nan(int rows, int columns, OutputMatrix<T> target) {
  const auto nan = [](int, int) { return not_a_number<T>(); };
  Block::transfer(rows, columns, nan, [&](int i, int j, T value) { target(i, j) = value; });
}

INLINE void write_info(int* info, Index matrix, int code) {
  if (info != nullptr && thread() == 0) info[matrix] = code;
}

}  // namespace xla_linalg::block
