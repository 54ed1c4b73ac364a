// svd, svdvals and pinv in registers: reflections to a real bidiagonal, then the QR iteration.
// Every lane of a group runs the same iteration, and turns its own rows of the vectors.
#pragma once

#include "../cutoff.hpp"
#include "../dealt/output.hpp"
#include "../serial/bidiagonal_qr.hpp"

namespace xla_linalg {

// A wide matrix is worked on as its transpose. That is left diag(d) right^T, without a conjugate.
template <class Config>
struct WarpSvd {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr bool wide = Config::m < Config::n;
  static constexpr int m = wide ? Config::n : Config::m, n = wide ? Config::m : Config::n;
  using Matrix = dealt::Matrix<T, m, n, Team>;
  using Left = dealt::Matrix<T, m, m, Team>;
  using Right = dealt::Matrix<T, n, n, Team>;

  union Shared {
    Tile<T, Config::m, Config::n, Share> input;
    Tile<Real, 1, n, Share> values;
    Tile<T, Config::m, Config::complete ? Config::m : n, Share> u;
    Tile<T, Config::complete ? Config::n : n, Config::n, Share> vh;
    Tile<T, Config::n, Config::m, Share> inverse;
  };

  static INLINE void run(const Arguments& arguments, Shared& tiles, Index warp_index) {
    const Share share(warp_index, arguments.count);
    tiles.input.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    Matrix a;
    a.fill([&](int i, int j) { return tiles.input(Share::slot(0), wide ? j : i, wide ? i : j); });
    const auto normalization = a.normalize();

    Real d[n], e[n] = {};
    Left left;
    Right right;
    left.set_identity();
    right.set_identity();
    dealt::from<n>(0, [&](int k) {
      d[k] = eliminate_column(a, left, k);
      if (k + 1 < n) e[k] = eliminate_row(a, right, k);
    });
    const int code = normalization.code(iterate({d, e, n}, left, right), Config::n);

    share.write_info(arguments.info, 0, code);
    void* const* outputs = arguments.outputs;
    if constexpr (Config::inverts) {
      dealt::store(tiles.inverse, outputs[0], share, code, [&](auto put) {
        invert(left, d, right, arguments.tolerance, [&](int i, int j, T x) {
          put(wide ? j : i, wide ? i : j, scale(x, normalization.factor));
        });
      });
    } else {
      dealt::store_values(tiles.values, outputs[Config::vectors], share, code, d,
                          normalization.factor);
    }
    if constexpr (Config::vectors && !Config::inverts) {
      dealt::store(tiles.u, outputs[0], share, code,
                   [&](auto put) { wide ? right.each(put) : left.each(put); });
      dealt::store(tiles.vh, outputs[2], share, code, [&](auto put) {
        const auto transposed = [&](int i, int j, T x) { put(j, i, x); };
        wide ? left.each(transposed) : right.each(transposed);
      });
    }
  }

  // Each of these two returns its reflector's beta.
  static INLINE Real eliminate_column(Matrix& a, Left& left, int k) {
    if (!is_complex<T> && k + 1 == m) return real_part(a.entry(k, k));
    dealt::Column<T, m, Team> v;
    const Reflector<T> reflector = v.reflect(a, k, k);
    dealt::from<n>(k + 1, [&](int j) {
      T sum{};
      a.slots_from(k, [&](int r) { sum = add_product(sum, conjugate(v.at[r]), a.at[r][j]); });
      const T y = multiply(conjugate(reflector.tau), Team::sum(sum));
      a.slots_from(k, [&](int r) { a.at[r][j] = subtract_product(a.at[r][j], v.at[r], y); });
    });
    if constexpr (Config::vectors) left.reflect(0, v.gathered(k), k, reflector.tau);
    return reflector.beta;
  }

  static INLINE Real eliminate_row(Matrix& a, Right& right, int k) {
    if (!is_complex<T> && k + 2 == n) return real_part(a.entry(k, k + 1));
    dealt::Whole<T, n> v, conjugated;
    dealt::from<n>(k + 1, [&](int j) { v.at[j] = a.entry(k, j); });
    const auto reflector = Reflector<T>::template of_column<Lone>(
        v.at[k + 1], [&](auto visit) { dealt::from<n>(k + 2, [&](int j) { visit(v.at[j]); }); });
    dealt::from<n>(k + 1, [&](int j) {
      v.at[j] = j == k + 1 ? T{1} : reflector.entry(v.at[j]);
      conjugated.at[j] = conjugate(v.at[j]);
    });
    a.reflect(k + 1, conjugated, k + 1, conjugate(reflector.tau));
    if constexpr (Config::vectors) right.reflect(0, v, k + 1, reflector.tau);
    return reflector.beta;
  }

  static INLINE bool iterate(Band<Real> band, Left& left, Right& right) {
    dealt::RealRows<T, Left::held, n> left_rows;
    dealt::RealRows<T, Right::held, n> right_rows;
    const bool converged =
        BidiagonalQr<Real>{band, left_rows.take(left).first_rows(Config::vectors * left_rows.count),
                           right_rows.take(right).first_rows(Config::vectors * right_rows.count)}
            .run();
    left_rows.give_back(left);
    right_rows.give_back(right);
    return converged;
  }

  // Collective. Calls `put(i, j, entry)` for this lane's rows of the pseudo-inverse.
  template <class Put>
  static INLINE void invert(const Left& left, const Real (&d)[n], Right& right, double tolerance,
                            Put put) {
    Real weights[n];
    dealt::from<n>(0, [&](int k) { weights[k] = inverse_if_kept(d[k], d[0], tolerance); });
    right.each([&](int, int k, T& x) { x = scale(x, weights[k]); });
    dealt::from<m>(0, [&](int j) {
      dealt::Whole<T, n> row;
      dealt::from<n>(0, [&](int k) { row.at[k] = left.entry(j, k); });
      right.slots_from(0,
                       [&](int r) { put(Team::dealt(r), j, conjugate(right.product(r, row, 0))); });
    });
  }
};

}  // namespace xla_linalg
