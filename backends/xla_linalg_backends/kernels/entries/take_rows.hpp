// Copies the rows of a square matrix in the order that input 1 lists, a team to a matrix.
#pragma once

#include "../team/place.hpp"

namespace xla_linalg {

template <class Config>
struct TakeRows {
  using Place = team::Place<Config>;
  using Arguments = SpectralArguments<Config>;
  using Shared = typename Place::Shared;

  static INLINE void run(const Arguments& arguments, Shared& shared, char* room, Index task) {
    const int n = arguments.columns;
    const Place place(arguments, shared, room, task);
    const auto x = input_matrix<typename Config::A>(arguments, 0, place.matrix);
    const auto rows = input_matrix<typename Config::B>(arguments, 1, place.matrix);
    place.write(0, n, n, 0, [&](int i, int j) { return x(rows(0, i), j); });
  }
};

}  // namespace xla_linalg
