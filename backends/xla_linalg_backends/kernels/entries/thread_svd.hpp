// svd, svdvals and pinv, a thread to a matrix. A wide matrix is worked on as its transpose.
#pragma once

#include "../cutoff.hpp"
#include "../registers.hpp"
#include "../serial/singular_values.hpp"

namespace xla_linalg {

template <class Config>
struct ThreadSvd {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Arguments = LaunchArguments<Config>;
  static constexpr int m = Config::m, n = Config::n;
  static constexpr bool wide = m < n;
  static constexpr int greater = wide ? n : m, lesser = wide ? m : n;

  union Shared {
    ThreadTile<T, m, n> input;
    ThreadTile<Real, 1, lesser> values;
    ThreadTile<T, m, Config::complete ? m : lesser> u;
    ThreadTile<T, Config::complete ? n : lesser, n> vh;
    ThreadTile<T, n, m> inverse;
  };

  static INLINE void run(const Arguments& arguments, Shared& tiles, Index warp_index) {
    constexpr int kept = Config::vectors ? lesser : 0;
    const ThreadShare share(warp_index, arguments.count);
    Registers<T, greater, lesser> a;
    Registers<T, lesser, 2> taus;
    Registers<Real, lesser, 2> band;
    Registers<Real, kept, lesser> left_rotations, right_rotations;
    Registers<T, greater, Config::complete ? greater : kept> left;
    Registers<T, lesser, kept> right;
    load_through<typename Config::A>(tiles.input, arguments, share,
                                     wide ? a.view().transposed() : a.view());
    // Scaled beforehand, the greatest value and so the cut-off cannot overflow.
    Real factor = 1;
    if constexpr (Config::inverts) factor = scale_near_one(a.view());
    const int code =
        SingularValues<T>{
            a.view(),    taus.view(), band.view(), left_rotations.view(), right_rotations.view(),
            left.view(), right.view()}
            .solve(n);
    share.write_info(arguments.info, 0, code);
    const View<T> u = wide ? right.view() : left.view(), v = wide ? left.view() : right.view();
    if constexpr (Config::inverts) {
      const Real* values = band.entries;
      store_through(tiles.inverse, arguments.outputs[0], share, code, [&](int i, int j) {
        T sum{};
#pragma unroll
        for (int k = 0; k < lesser; ++k) {
          const Real weight = inverse_if_kept(values[k], values[0], arguments.tolerance);
          sum = add_product(sum, scale(v(i, k), weight), u(j, k));
        }
        return scale(conjugate(sum), factor);
      });
      return;
    }
    void* const* outputs = arguments.outputs;
    store_through(tiles.values, outputs[Config::vectors], share, code, band.view().transposed());
    if constexpr (Config::vectors && !Config::inverts) {
      store_through(tiles.u, outputs[0], share, code, u);
      store_through(tiles.vh, outputs[2], share, code, v.transposed());
    }
  }

  // Unlike `Normalization`, it keeps NaN and inf.
  static INLINE Real scale_near_one(View<T> a) {
    int bits = 0;
    a.each([&](int i, int j) { bits = max(bits, exponent_bits(a(i, j))); });
    const Real factor = Scaling<Real>(bits).factor;
    a.each([&](int i, int j) { a(i, j) = scale(a(i, j), factor); });
    return factor;
  }
};

}  // namespace xla_linalg
