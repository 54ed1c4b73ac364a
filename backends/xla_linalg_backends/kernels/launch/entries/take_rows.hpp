// Copies the rows of square matrices in the order that input 1 lists, a thread to an entry.
#pragma once

#include "../batch.hpp"

namespace xla_linalg {

template <class Config>
struct TakeRows {
  using T = typename Config::T;
  using Arguments = LaunchArguments<Config>;

  struct Shared {};

  static INLINE void run(const Arguments& arguments, Shared&, char*, Index task) {
    const int n = arguments.columns;
    Block::each_entry(n, n * Config::matrices, [&](int j, int row) {
      const int i = row % n;
      const Index matrix = task * Config::matrices + row / n;
      if (matrix >= arguments.count) return;
      const auto x = input_matrix<typename Config::A>(arguments, 0, matrix);
      const auto rows = input_matrix<typename Config::B>(arguments, 1, matrix);
      output_matrix<T>(arguments.outputs[0], matrix, n, n)(i, j) = x(rows(0, i), j);
    });
  }
};

}  // namespace xla_linalg
