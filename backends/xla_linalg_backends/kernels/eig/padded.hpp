// Products and inverses of square matrices in memory, which are padded to a multiple of four rows.
// A thread works on a patch of four columns at a time, which it keeps in registers.
#pragma once

#include "../group.hpp"
#include "../scalar/chunk.hpp"
#include "numbers.hpp"

namespace xla_linalg::eig {

constexpr int patch_columns = 4;

// Each routine is collective, and ends with a barrier. `PatchRows` divides the order.
template <class T, class Threads, int PatchRows>
class Padded {
  using Real = RealOf<T>;
  using Bool = BoolOf<T>;
  static constexpr int width = is_pack<T> ? 1 : widest_chunk<T>, side = patch_columns;

 public:
  using Piece = Chunk<T, width>;

  struct Matrix {
    Piece* pieces;
    int pitch;

    INLINE Piece& piece(int i, int k) const { return (pieces + i * pitch)[k]; }
    INLINE T& operator()(int i, int j) const {
      return static_cast<T*>(__builtin_assume_aligned(&piece(i, 0), alignof(Piece)))[j];
    }
  };

  // The memory holds four matrices and four more rows. An odd pitch spreads them over the banks.
  static constexpr int pitch_of(int order) { return order / width | 1; }
  static constexpr int pieces_of(int order) { return (4 * order + side) * pitch_of(order); }

  INLINE Padded(int order, Piece* memory) : order_(order), memory_(memory) {}

  INLINE Matrix matrix(int k) const {
    return {memory_ + k * order_ * pitch_of(order_), pitch_of(order_)};
  }

  static INLINE T identity(int i, int j) { return from_real<T>(Real(i == j)); }

  // `entry(i, j)` may read that same entry of x.
  template <class Entry>
  INLINE void fill(Matrix x, Entry entry) const {
    if constexpr (is_pack<T>) {
      for (int i = 0; i < order_; ++i) {
        for (int j = 0; j < order_; ++j) x(i, j) = entry(i, j);
      }
    } else {  // By way of registers, so that no load waits for a store.
      each_patch([&](Place place) {
        Patch patch;
        each_in(place, [&](int i, int j, int r, int c) { patch(r, c) = entry(i, j); });
        store(x, place, patch);
      });
    }
    Threads::sync();
  }

  // Of x minus a multiple of the identity.
  ROUTINE Real squared_norm(Matrix x, Real shift = 0) const {
    Real sums[side] = {};
    each_patch([&](Place place) {
      each_in(place, [&](int i, int j, int, int c) {
        const Real re = real_part(x(i, j)) - (i == j ? shift : Real(0));
        sums[c] = fma(re, re, sums[c]);
        if constexpr (is_complex<T>) sums[c] = fma(x(i, j).im, x(i, j).im, sums[c]);
      });
    });
    Threads::sync();
    return Threads::sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

  // x = a b
  ROUTINE void multiply(Matrix x, Matrix a, Matrix b) const {
    each_patch([&](Place place) { store(x, place, product(place, a, b, order_)); });
    Threads::sync();
  }

  // x += a b, for the first `depth` columns of a.
  ROUTINE void add_product_if(Bool wanted, Matrix x, Matrix a, Matrix b, int depth) const {
    each_patch([&](Place place) {
      Patch patch = product(place, a, b, depth);
      each_in(place, [&](int i, int j, int r, int c) {
        patch(r, c) = choose(wanted, add(x(i, j), patch(r, c)), x(i, j));
      });
      store(x, place, patch);
    });
    Threads::sync();
  }

  // Gauss-Jordan elimination by blocks, without pivoting. Returns whether every pivot has a
  // positive real part, as those of a matrix with a positive definite Hermitian part do.
  ROUTINE Bool invert(Matrix x, Matrix columns) const {
    const Matrix rows = matrix(4);
    Bool positive = true;
#pragma unroll 1
    for (int block = 0; block < order_ / side; ++block) {
      const int k = block * side;
      T inverse[side][side];
      each_of<side, side>([&](int r, int c) { inverse[r][c] = x(k + r, k + c); });
      positive = invert_block(inverse) && positive;
      Threads::sync();
      // The block's rows and columns move to the factors of an update, and leave zeros behind.
      Threads::each(0, order_, [&](int i) {
        const bool inside = i / side == block;
        T sums[side] = {};
        each_of<1, side>([&](int, int c) {
          const T above = inside ? identity(k + c, i) : x(k + c, i);
          columns(i, c) = inside ? above : negate(x(i, k + c));
          each_of<side, 1>(
              [&](int r, int) { sums[r] = add_product(sums[r], inverse[r][c], above); });
          x(i, k + c) = T{};
          if (!inside) x(k + c, i) = T{};
        });
        each_of<side, 1>([&](int r, int) { rows(r, i) = sums[r]; });
      });
      Threads::sync();
      add_product_if(true, x, columns, rows, side);
    }
    return positive;
  }

 private:
  struct Patch {
    Piece pieces[PatchRows][side / width];

    INLINE T& operator()(int r, int c) { return pieces[r][c / width].at[c % width]; }
  };

  // A patch's rows are spread evenly, so that neighbouring threads read neighbouring rows.
  struct Place {
    int top, step, across;

    INLINE int row(int r) const { return top + r * step; }
    INLINE int piece(int c) const { return across * (side / width) + c; }
  };

  template <int Rows, int Columns, class Visit>
  static INLINE void each_of(Visit visit) {
#pragma unroll
    for (int f = 0; f < Rows * Columns; ++f) visit(f / Columns, f % Columns);
  }

  template <class Visit>
  static INLINE void each_in(Place place, Visit visit) {
    each_of<PatchRows, side>(
        [&](int r, int c) { visit(place.row(r), place.across * side + c, r, c); });
  }

  template <class Visit>
  INLINE void each_patch(Visit visit) const {
    const int down = order_ / PatchRows, across = order_ / side;
    if constexpr (Threads::size == 1) {
#pragma unroll 1
      for (int j = 0; j < across; ++j) {
#pragma unroll 1
        for (int i = 0; i < down; ++i) visit(Place{i, down, j});
      }
    } else {
      // Shared memory serves a wide load twice as fast if pairs of lanes read the same address.
      const unsigned pair = 2 - down % 2;
      const auto at = [&](unsigned k) {
        visit(Place{int(k / (pair * across) * pair + k % pair), down, int(k / pair % across)});
      };
      down* across == Threads::size ? at(Threads::rank()) : Threads::each(0, down * across, at);
    }
  }

  static INLINE void store(Matrix x, Place place, const Patch& patch) {
    each_of<PatchRows, side / width>(
        [&](int r, int c) { x.piece(place.row(r), place.piece(c)) = patch.pieces[r][c]; });
  }

  static INLINE Patch product(Place place, Matrix a, Matrix b, int depth) {
    Patch sum{};
#pragma unroll 2
    for (int k = 0; k < depth / width; ++k) {
      Piece left[PatchRows], right[width][side / width];
      each_of<PatchRows, 1>([&](int r, int) { left[r] = a.piece(place.row(r), k); });
      each_of<width, side / width>(
          [&](int e, int c) { right[e][c] = b.piece(k * width + e, place.piece(c)); });
      each_of<width, PatchRows * side>([&](int e, int f) {
        const int r = f / side, c = f % side;
        sum(r, c) = add_product(sum(r, c), left[r].at[e], right[e][c / width].at[c % width]);
      });
    }
    return sum;
  }

  static INLINE Bool invert_block(T (&x)[side][side]) {
    Bool positive = true;
#pragma unroll
    for (int k = 0; k < side; ++k) {
      positive = positive && real_part(x[k][k]) > 0;
      const T inverse = scale(conjugate(x[k][k]), reciprocal(squared_modulus(x[k][k])));
      x[k][k] = identity(k, k);
      each_of<1, side>([&](int, int j) { x[k][j] = xla_linalg::multiply(x[k][j], inverse); });
      each_of<side, 1>([&](int i, int) {
        if (i == k) return;
        const T multiplier = x[i][k];
        x[i][k] = T{};
        each_of<1, side>(
            [&](int, int j) { x[i][j] = subtract_product(x[i][j], multiplier, x[k][j]); });
      });
    }
    return positive;
  }

  int order_;
  Piece* memory_;
};

}  // namespace xla_linalg::eig
