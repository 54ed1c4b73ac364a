// Where a block keeps the matrix that it works on.
#pragma once

#include "copy.hpp"

namespace xla_linalg::block {

// That is the output itself, or if `Resident` the start of the block's dynamic shared memory in
// shared memory.
template <class T, bool Resident>
struct Workspace {
  OutputMatrix<T> output, matrix;
  int rows, columns;
  char* rest;  // of the dynamic shared memory

  INLINE Workspace(OutputMatrix<T> target, int m, int n, char* dynamic_shared)
      : output(target), matrix(target), rows(m), columns(n), rest(dynamic_shared) {
    if constexpr (Resident) {
      // Rows start in different banks. cuda/specs/block.py has the same pitch.
      const int pitch = n <= 8 ? n : (n + 7) / 16 * 16 + 8;
      matrix = {reinterpret_cast<T*>(dynamic_shared), pitch, 1};
      rest += (m * pitch * int(sizeof(T)) + 15) / 16 * 16;
    }
  }

  // A barrier must come before it.
  INLINE void finish(bool failed) const {
    finish(failed, [](int j) { return j; });
  }

  // Column j of the output is column `source(j)` of a resident matrix.
  template <class Source>
  INLINE void finish(bool failed, Source source) const {
    if (!Resident && !failed) return;
    const auto entry = [&](int i, int j) {
      return failed ? not_a_number<T>() : matrix(i, source(j));
    };
    Block::transfer(rows, columns, entry, [&](int i, int j, T value) { output(i, j) = value; });
  }
};

}  // namespace xla_linalg::block
