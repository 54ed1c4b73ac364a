// eigh and eigvalsh in registers: reflections to a real tridiagonal, then the QR iteration. Every
// lane of a group runs the same iteration, and turns its own rows of the vectors.
#pragma once

#include "../dealt/output.hpp"
#include "../serial/tridiagonal_qr.hpp"

namespace xla_linalg {

template <class Config>
struct WarpEigh {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n;
  using Matrix = dealt::Matrix<T, n, n, Team>;
  using Column = dealt::Column<T, n, Team>;

  union Shared {
    Tile<T, n, n, Share> matrix;
    Tile<Real, 1, n, Share> values;
  };

  static INLINE void run(const Arguments& arguments, Shared& tiles, Index warp_index) {
    const Share share(warp_index, arguments.count);
    tiles.matrix.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    Matrix a, vectors;
    a.fill([&](int i, int j) {
      const T x = tiles.matrix(Share::slot(0), max(i, j), min(i, j));
      return i == j ? as_diagonal_entry(x) : conjugate_if(i < j, x);
    });
    const auto normalization = a.normalize();

    Real d[n], e[n] = {};
    vectors.set_identity();
    dealt::from<n>(0, [&](int k) {
      if (k + 1 < n) e[k] = reflect_both_sides(a, vectors, k + 1);
      d[k] = real_part(a.entry(k, k));
    });
    dealt::RealRows<T, Matrix::held, n> rows;
    const View<Real> turned = rows.take(vectors).first_rows(Config::vectors * rows.count);
    const int code = normalization.code(TridiagonalQr<Real>{{d, e, n}, turned}.run(), n);
    rows.give_back(vectors);

    share.write_info(arguments.info, 0, code);
    dealt::store_values(tiles.values, arguments.outputs[0], share, code, d, normalization.factor);
    if constexpr (Config::vectors) {
      dealt::store(tiles.matrix, arguments.outputs[1], share, code,
                   [&](auto put) { vectors.each(put); });
    }
  }

  // Makes H from the column before `first`, replaces the trailing matrix B by
  // H^H B H = B - v w^H - w v^H, and returns H's beta.
  static INLINE Real reflect_both_sides(Matrix& a, Matrix& vectors, int first) {
    Column v, w;
    const Reflector<T> reflector = v.make(a, first - 1, first);
    const auto whole_v = v.gathered(first);
    Real form = 0;  // v^H B v
    a.slots_from(first, [&](int r) {
      const T product = choose(Team::dealt(r) >= first, a.product(r, whole_v, first), T{});
      form += real_part(multiply(conjugate(v.at[r]), product));
      w.at[r] = multiply(reflector.tau, product);
    });
    const Real correction = Real(-0.5) * squared_modulus(reflector.tau) * Team::sum(form);
    a.slots_from(first, [&](int r) { w.at[r] = add_scaled(w.at[r], v.at[r], correction); });
    const auto whole_w = w.gathered(first);
    a.slots_from(first, [&](int r) {
      dealt::from<n>(first, [&](int j) {
        const T x = subtract_product(a.at[r][j], v.at[r], conjugate(whole_w.at[j]));
        a.at[r][j] = subtract_product(x, w.at[r], conjugate(whole_v.at[j]));
      });
    });
    if constexpr (Config::vectors) vectors.reflect(0, whole_v, first, reflector.tau);
    return reflector.beta;
  }
};

}  // namespace xla_linalg
