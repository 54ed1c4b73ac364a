// matrix_exp, for matrices whose rows fit a lane's registers four times over.
#pragma once

#include "../../thread_warp/exponential/diagonal.hpp"
#include "../../thread_warp/exponential/scaling.hpp"
#include "../tile.hpp"

namespace xla_linalg {

// A lane holds the same rows of X, X^2 and the sum. The tile holds each product's right factor.
template <class Config>
struct Exponential {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n, held = ceil_div(n, Team::size);
  using Shared = Tile<T, n, n, Share>;

  // Rows beyond the matrix repeat the first, and are never written.
  struct Rows {
    T at[held][n];

    template <class Visit>
    static INLINE void each(Visit visit) {
#pragma unroll
      for (int r = 0; r < held; ++r) {
#pragma unroll
        for (int j = 0; j < n; ++j) visit(r, j);
      }
    }

    static INLINE int row(int r) { return Team::template holds<n>(r) ? Team::global_index(r) : 0; }

    INLINE void scale_by(Real factor) {
      each([&](int r, int j) { at[r][j] = scale(at[r][j], factor); });
    }

    INLINE T diagonal(int r) const {
      T entry = at[r][0];
#pragma unroll
      for (int j = 1; j < n; ++j) entry = choose(row(r) == j, at[r][j], entry);
      return entry;
    }

    INLINE void set_diagonal(int r, T entry) {
#pragma unroll
      for (int j = 0; j < n; ++j) at[r][j] = choose(row(r) == j, entry, at[r][j]);
    }

    // In this lane's rows.
    INLINE bool has_zero() const {
      bool found = false;
      each([&](int r, int j) { found |= is_zero(at[r][j]); });
      return found;
    }

    INLINE int largest_bits() const {
      int bits = 0;
      each([&](int r, int j) { bits = max(bits, exponent_bits(at[r][j])); });
      return Team::maximum(bits);
    }

    INLINE int norm_bits() const {
      Real sums[held] = {};
      each([&](int r, int j) { sums[r] += taxicab_norm(at[r][j]); });
      int bits = 0;
#pragma unroll
      for (int r = 0; r < held; ++r) bits = max(bits, exponent_bits(sums[r]));
      return Team::maximum(bits);
    }

    INLINE void publish(Shared& tile) const {
      Team::sync();
#pragma unroll
      for (int r = 0; r < held; ++r) {
        if (Team::template holds<n>(r))
          tile.write_row(Share::slot(0), Team::global_index(r), at[r]);
      }
      Team::sync();
    }

    INLINE Rows times(Shared& tile) const {
      Rows product = {};
#pragma unroll
      for (int k = 0; k < n; ++k) {
        T right[n];
        tile.read_row(Share::slot(0), k, right);
        each([&](int r, int j) {
          product.at[r][j] = add_product(product.at[r][j], at[r][k], right[j]);
        });
      }
      return product;
    }
  };

  static INLINE void run(const Arguments& arguments, Shared& tile, Index warp_index) {
    const Share share(warp_index, arguments.count);
    tile.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    Rows x;
#pragma unroll
    for (int r = 0; r < held; ++r) tile.read_row(Share::slot(0), Rows::row(r), x.at[r]);
    Halvings<T> halvings(x.largest_bits());
    const auto published = [&](int i, int j) { return tile(Share::slot(0), i, j); };
    halvings.limit(Team::maximum(halvings.wants_balancing() ? balanced_bits(published) : 0));
    Rows sum = polynomial(x, halvings, tile);
    share.write_info(arguments.info, 0, halvings.finite ? 0 : n + 1);
    Diagonal<T> diagonals[held];
#pragma unroll
    for (int r = 0; r < held; ++r) {
      diagonals[r] = {scale(x.diagonal(r), halvings.factor), sum.diagonal(r)};
      sum.set_diagonal(r, add(diagonals[r].excess, T{1}));
    }

    const int squarings = share.has(0) ? halvings.count : 0;
    const int most = warp::maximum<32>(squarings);
    sum.publish(tile);
#pragma unroll 1
    for (int step = 0; step < most; ++step) {
      if (step < squarings) sum = sum.times(tile);
      if (step < squarings && squarings > most_plain_squarings) {
#pragma unroll
        for (int r = 0; r < held; ++r) {
          const T cycles = cycles_through(n, Rows::row(r), published);
          sum.set_diagonal(r, diagonals[r].advance(sum.diagonal(r), cycles));
        }
      }
      sum.publish(tile);
    }
    tile.store(arguments.outputs[0], share);
  }

  // As far as this lane's rows go. There is no room to keep the scales.
  template <class Matrix>
  static INLINE int balanced_bits(const Matrix& a) {
    const auto scales = [&](int k) { return Balancing<T>::scale_of(n, k, a); };
    int bits = 0;
#pragma unroll 1
    for (int r = 0; r < held; ++r) {
      bits = max(bits, Balancing<T>::row_bits(n, Rows::row(r), a, scales));
    }
    return bits;
  }

  // Returns T - I, and leaves x as the first scaling made it.
  static INLINE Rows polynomial(Rows& x, Halvings<T>& halvings, Shared& tile) {
    x.scale_by(halvings.factor);
    x.publish(tile);
    Rows square = x.times(tile);
    Team::sync();  // Or the compiler would keep the whole tile in registers for the next product.
    Rows sum = square.times(tile);
    const int square_bits = square.norm_bits(), cube_bits = sum.norm_bits();
    bool long_paths = false;
    if (n > 3 && square.has_zero()) {
      Rows::each([&](int r, int j) {
        long_paths |= is_long_path(x.at[r][j], square.at[r][j], sum.at[r][j]);
      });
    }
    halvings.refine(square_bits, cube_bits, n > 3 && !Team::all(!long_paths));
    const Real factor = halvings.factor;
    sum.scale_by(factor * factor * factor);
    sum.publish(tile);
    sum.scale_by(Taylor<T>::leading);
#pragma unroll 1
    for (int k = Taylor<T>::degree - 3;; k -= 3) {
      const auto terms = Taylor<T>::terms(k).for_multiple(factor);
      Rows::each([&](int r, int j) {
        sum.at[r][j] = terms.add_to(sum.at[r][j], Rows::row(r) == j, x.at[r][j], square.at[r][j]);
      });
      if (k == 0) return sum;
      sum = sum.times(tile);
    }
  }
};

}  // namespace xla_linalg
