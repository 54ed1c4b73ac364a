// The gradient through Y = A^-1 and log |det A|: (g I - Y^H G) Y^H, from Y, G and, as a third
// input, g. It is zero, even for a failed matrix, where G and g are.
#pragma once

#include "../../thread_warp/spectral/output.hpp"

namespace xla_linalg {

template <class Config>
struct InverseGradient {
  using T = typename Config::T;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n;
  using Matrix = row_cyclic::Matrix<T, n, n, Team>;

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
    row_cyclic::from<n>(0, [&](int k) {
      T row[n];
      tiles.gradient.read_row(slot, k, row);
      row_cyclic::from<n>(0, [&](int j) {
        used |= !is_zero(row[j]);
        left.slots_from(0, [&](int r) {
          left.at[r][j] = subtract_product(left.at[r][j], adjoint.at[r][k], row[j]);
        });
      });
    });
    row_cyclic::from<n>(0, [&](int j) {
      row_cyclic::Whole<T, n> column;
      tiles.inverse.read_row(slot, j, column.at);
      row_cyclic::from<n>(0, [&](int k) { column.at[k] = conjugate(column.at[k]); });
      left.slots_from(
          0, [&](int r) { result.at[r][j] = choose(used, left.product(r, column, 0), T{}); });
    });
    row_cyclic::store(tiles.gradient, arguments.outputs[0], share, 0,
                      [&](auto put) { result.each(put); });
  }
};

}  // namespace xla_linalg
