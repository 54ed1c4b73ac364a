// A few columns of a matrix in shared memory, and their use on the other columns.
//
// Every blocked routine has this shape. A thread takes a column of the matrix, works out `Width`
// coefficients, and subtracts that combination of the panel's columns.
#pragma once

#include "../scalar/chunk.hpp"
#include "../thread_warp/substitution.hpp"
#include "../thread_warp/view.hpp"
#include "columns.hpp"

namespace xla_linalg::block {

template <class T, int Width>
struct Panel {
  static constexpr int per_chunk = widest_chunk<T>, row_chunks = Width / per_chunk;
  static constexpr int pitch = row_chunks | 1;  // so that a warp's rows start in different banks
  using Piece = Chunk<T, per_chunk>;

  Piece* chunks;
  int rows = 0, width = 0;  // in use

  INLINE explicit Panel(char* memory) : chunks(reinterpret_cast<Piece*>(memory)) {}

  INLINE T& operator()(int i, int j) const {
    return chunks[i * pitch + unsigned(j) / per_chunk].at[unsigned(j) % per_chunk];
  }

  INLINE void read_row(int i, T (&row)[Width]) const {
    Exactly<row_chunks>{}.each_from(0, [&](int c) {
      const Piece piece = chunks[i * pitch + c];
      Exactly<per_chunk>{}.each_from(0, [&](int e) { row[c * per_chunk + e] = piece.at[e]; });
    });
  }

  // Entries before `first`, which must be known at compile time, may be skipped.
  INLINE void write_row(int i, const T (&row)[Width], int first = 0) const {
    Exactly<row_chunks>{}.each_from(first / per_chunk, [&](int c) {
      Piece piece;
      Exactly<per_chunk>{}.each_from(0, [&](int e) { piece.at[e] = row[c * per_chunk + e]; });
      chunks[i * pitch + c] = piece;
    });
  }

  // Takes `entry(i, j)` for up to `Width` of the columns that are left, and pads with the identity.
  // Returns whether this thread's entries are finite. A barrier must follow.
  template <class Entry>
  INLINE bool load(int new_rows, int columns_left, Entry entry) {
    rows = new_rows;
    width = min(columns_left, Width);
    const auto padded = [&](int i, int j) {
      return i < rows && j < width ? entry(i, j) : choose(i == j, T{1}, T{});
    };
    FiniteCheck<T> finite;
    Block::transfer(max(rows, Width), Width, padded, [&](int i, int j, T value) {
      finite.add(value);
      (*this)(i, j) = value;
    });
    return finite.passed();
  }

  // Calls `visit(i, j, entry)` for each entry in use. A thread keeps to the column of its rank.
  template <class Visit>
  INLINE void each_entry(Visit visit) const {
    const int j = Block::rank() % Width, step = Block::threads() / Width;
    if (j >= width) return;
    for (int i = Block::rank() / Width; i < rows; i += step) visit(i, j, (*this)(i, j));
  }

  // Its top square, as `substitute` reads it.
  template <class Diagonal>
  struct Top {
    const Panel& panel;
    const Diagonal* divisors;

    INLINE void read_row(int i, T (&row)[Width]) const { forget_memory(), panel.read_row(i, row); }
    INLINE Diagonal divisor(int i) const { return divisors[i]; }
  };

  template <class Diagonal>
  INLINE Top<Diagonal> top(const Diagonal* divisors) const {
    return {*this, divisors};
  }

  // Subtracts (panel y) from a slice, in the rows from `begin` to `end` where `wanted(i, j)` holds.
  template <int Span, class Matrix, class Wanted>
  INLINE void subtract(const T (&y)[Span][Width], const Matrix& x, const ColumnSlice<Span>& slice,
                       int begin, int end, Wanted wanted) const {
    slice.each_row(x, begin, end, [&](int i, T(&values)[Span], bool inside) {
      T row[Width];
      read_row(i, row);
#pragma unroll
      for (int s = 0; s < Span; ++s) {
#pragma unroll
        for (int k = 0; k < Width; ++k) values[s] = subtract_product(values[s], row[k], y[s][k]);
        if (inside && slice.exists(s) && wanted(i, slice.j(s))) x(i, slice.j(s)) = values[s];
      }
    });
  }

  // One step of blocked forward substitution: solves the top rows of x with the panel's lower
  // triangle, and eliminates them from the rows below.
  template <int Kind, int Span, class Matrix>
  INLINE void eliminate(const Divisor<T>* divisors, const Matrix& x, int columns) const {
    each_column_slice<Span>(columns, [&](const ColumnSlice<Span>& slice) {
      T y[Span][Width];
#pragma unroll
      for (int s = 0; s < Span; ++s) {
#pragma unroll
        for (int i = 0; i < Width; ++i) y[s][i] = i < width ? x(i, slice.j(s)) : T{};
      }
      substitute<Sweeps<Kind, Sweep::none>, Span>(top(divisors), y);
      warp::sync();
#pragma unroll
      for (int s = 0; s < Span; ++s) {
#pragma unroll
        for (int i = 0; i < Width; ++i) {
          if (slice.writes(s) && i < width) x(i, slice.j(s)) = y[s][i];
        }
      }
      subtract(y, x, slice, Width, rows, [](int, int) { return true; });
    });
  }
};

}  // namespace xla_linalg::block
