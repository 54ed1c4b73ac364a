// A square matrix in a block's dynamic shared memory, padded with zeros so that its products need
// no bounds.
#pragma once

#include "../scalar/division.hpp"
#include "../scalar/chunk.hpp"
#include "../group.hpp"

namespace xla_linalg::block {

// Every thread of the block must make each call.
template <class T>
struct Padded {
  static constexpr int side = 4;  // of the patch of a product that a thread sums
  static constexpr int width = widest_chunk<T>;
  using Piece = Chunk<T, width>;

  Piece* pieces;
  int order;  // with the padding, as cuda/specs/exponential.py has it

  // The dynamic shared memory's matrix at this place.
  INLINE Padded(char* dynamic_shared, int n, int place) : order(ceil_div(n, side) * side) {
    pieces = reinterpret_cast<Piece*>(dynamic_shared) + Index(place) * order * pitch();
  }

  INLINE int pitch() const { return unsigned(order) / width; }
  INLINE Piece& piece(int i, int j) const {
    return pieces[Index(i) * pitch() + unsigned(j) / width];
  }
  INLINE T& operator()(int i, int j) const { return piece(i, j).at[unsigned(j) % width]; }
  INLINE T diagonal(int i) const { return (*this)(i, i); }

  // One thread visits each entry.
  template <class Visit>
  INLINE void each(Visit visit) const {
#pragma unroll 1
    for (int i = Block::warp_index(); i < order; i += warps()) {
#pragma unroll 1
      for (int j = warp::lane(); j < order; j += 32) visit(i, j);
    }
  }

  // Sets each entry to `entry(i, j)`, and ends with a barrier.
  template <class Entry>
  INLINE void assign(Entry entry) const {
    each([&](int i, int j) { (*this)(i, j) = entry(i, j); });
    sync();
  }

  // The `exponent_bits` of the 1-norm, as far as this thread's columns go.
  INLINE int norm_bits() const {
    int bits = 0;
#pragma unroll 1
    for (int j = thread(); j < order; j += Block::threads()) {
      RealOf<T> sum = 0;
#pragma unroll 4
      for (int i = 0; i < order; ++i) sum += taxicab_norm((*this)(i, j));
      bits = max(bits, exponent_bits(sum));
    }
    return bits;
  }

  // Becomes the product of two other matrices, or `Adds` it, and ends with a barrier.
  template <bool Adds = false>
  INLINE void assign_product(const Padded& left, const Padded& right) const {
    const unsigned across = order / side;
#pragma unroll 1
    for (unsigned patch = thread(); patch < across * across; patch += Block::threads()) {
      sum_patch<Adds>(left, right, patch / across * side, patch % across * side);
    }
    sync();
  }

 private:
  template <bool Adds>
  INLINE void sum_patch(const Padded& left, const Padded& right, int top, int first) const {
    constexpr int span = side / width;
    const Piece *rows = &left.piece(top, 0), *columns = &right.piece(0, first);
    Piece sums[side][span] = {};
#pragma unroll
    for (int k = 0; k < side * span * Adds; ++k)
      sums[k / span][k % span] = (&piece(top + k / span, first))[k % span];
#pragma unroll 1
    for (int c = 0; c < pitch(); ++c) {
      Piece a[side];
#pragma unroll
      for (int r = 0; r < side; ++r) a[r] = rows[r * pitch() + c];
#pragma unroll
      for (int k = 0; k < width; ++k, columns += pitch()) {
#pragma unroll
        for (int s = 0; s < span; ++s) add_products(sums, s, a, k, columns[s]);
      }
    }
#pragma unroll
    for (int r = 0; r < side; ++r) {
#pragma unroll
      for (int s = 0; s < span; ++s) (&piece(top + r, first))[s] = sums[r][s];
    }
  }

  template <int Span>
  static INLINE void add_products(Piece (&sums)[side][Span], int s, const Piece (&a)[side], int k,
                                  Piece b) {
#pragma unroll
    for (int r = 0; r < side; ++r) {
#pragma unroll
      for (int e = 0; e < width; ++e) {
        sums[r][s].at[e] = add_product(sums[r][s].at[e], a[r].at[k], b.at[e]);
      }
    }
  }
};

}  // namespace xla_linalg::block
