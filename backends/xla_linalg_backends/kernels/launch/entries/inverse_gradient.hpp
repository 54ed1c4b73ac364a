// The gradient through Y = A^-1 and log |det A|: (g I - Y^H G) Y^H, from Y, G and, as a third
// input, g. It is zero, even for a failed matrix, where G and g are.
#pragma once

#include "../../fragment.hpp"
#include "../tile.hpp"

namespace xla_linalg {

template <class Config>
struct InverseGradient {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n;
  using Matrix = Fragment<T, n, n, Team>;

  struct Shared {
    Tile<T, n, n, Share> inverse, gradient;
  };

  static INLINE void run(const Arguments& arguments, Shared& tiles, Index warp_index) {
    const Share share(warp_index, arguments.count);
    const int slot = Share::slot(0);
    tiles.inverse.template start_load<typename Config::A>(arguments, 0, share);
    tiles.gradient.template start_load<typename Config::B>(arguments, 1, share);
    RealOf<T> weight = 0;
    if constexpr (Config::inputs == 3) {
      if (share.has(0))
        weight = input_matrix<typename Config::C>(arguments, 2, share.matrix(0))(0, 0);
    }
    warp::finish_copies();

    Matrix adjoint, left, result;
    adjoint.fill([&](int i, int j) { return conjugate(tiles.inverse(slot, j, i)); });
    left.fill([&](int i, int j) { return choose(i == j, T{weight}, T{}); });
    bool used = weight != 0;
    Exactly<n>{}.each_from(0, [&](int k) {
      T row[n];
      tiles.gradient.read_row(slot, k, row);
      Exactly<n>{}.each_from(0, [&](int j) {
        used |= !is_zero(row[j]);
        left.slots_from(0, [&](int r) {
          left.at[r][j] = subtract_product(left.at[r][j], adjoint.at[r][k], row[j]);
        });
      });
    });
    Exactly<n>{}.each_from(0, [&](int j) {
      T column[n];
      tiles.inverse.read_row(slot, j, column);
      left.slots_from(0, [&](int r) {
        T sum{};
        left.columns.each_from(
            0, [&](int k) { sum = add_product(sum, left.at[r][k], conjugate(column[k])); });
        result.at[r][j] = choose(used, sum, T{});
      });
    });
    warp::sync();
    result.each([&](int i, int j, T x) {
      if (i < n) tiles.gradient(slot, i, j) = x;
    });
    tiles.gradient.store(arguments.outputs[0], share);
  }
};

}  // namespace xla_linalg
