// A few columns of a matrix in shared memory, and their use on the other columns.
//
// Every block kernel has this shape. A thread takes a column of the matrix, works out `Width`
// coefficients, and subtracts that combination of the panel's columns.
#pragma once

#include "../thread_warp/substitution.hpp"
#include "../scalar/chunk.hpp"
#include "columns.hpp"
#include "workspace.hpp"

namespace xla_linalg::block {

template <class T, int Width>
struct Panel {
  static constexpr int per_chunk = widest_chunk<T>, row_chunks = Width / per_chunk;
  static constexpr int pitch = row_chunks | 1;  // as cuda/specs/block.py has it
  using Piece = Chunk<T, per_chunk>;

  Piece* chunks;
  int rows = 0, width = 0;  // in use

  INLINE explicit Panel(char* dynamic_shared) : chunks(reinterpret_cast<Piece*>(dynamic_shared)) {}

  // The first byte that a panel of so many rows leaves free.
  INLINE void* end(int most_rows) const { return chunks + max(most_rows, Width) * pitch; }

  INLINE T& operator()(int i, int j) const {
    return chunks[i * pitch + unsigned(j) / per_chunk].at[unsigned(j) % per_chunk];
  }

  INLINE void read_row(int i, T (&row)[Width]) const {
#pragma unroll
    for (int c = 0; c < row_chunks; ++c) {
      const Piece piece = chunks[i * pitch + c];
#pragma unroll
      for (int e = 0; e < per_chunk; ++e) row[c * per_chunk + e] = piece.at[e];
    }
  }

  // Entries before `first`, which must be known at compile time, may be skipped.
  INLINE void write_row(int i, const T (&row)[Width], int first = 0) const {
#pragma unroll
    for (int c = 0; c < row_chunks; ++c) {
      Piece piece;
#pragma unroll
      for (int e = 0; e < per_chunk; ++e) piece.at[e] = row[c * per_chunk + e];
      if (c >= first / per_chunk) chunks[i * pitch + c] = piece;
    }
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
  INLINE void for_entries(Visit visit) const {
    const int j = thread() % Width;
    if (j >= width) return;
    for (int i = thread() / Width; i < rows; i += Block::threads() / Width)
      visit(i, j, (*this)(i, j));
  }

  // Subtracts (panel y) from columns, in the rows from `begin` to `end` where `kept(i, j)` holds.
  template <int Span, class Matrix, class Kept>
  INLINE void subtract(const T (&y)[Span][Width], const Matrix& matrix,
                       const ColumnPart<Span>& column, int begin, int end, Kept kept) const {
    column.for_rows(matrix, begin, end, [&](int i, T(&values)[Span], bool inside) {
      T row[Width];
      read_row(i, row);
#pragma unroll
      for (int s = 0; s < Span; ++s) {
#pragma unroll
        for (int k = 0; k < Width; ++k) values[s] = subtract_product(values[s], row[k], y[s][k]);
        if (inside && column.real(s) && kept(i, column.j(s))) matrix(i, column.j(s)) = values[s];
      }
    });
  }

  template <int Span, class Matrix>
  INLINE void subtract(const T (&y)[Span][Width], const Matrix& matrix,
                       const ColumnPart<Span>& column, int begin) const {
    subtract(y, matrix, column, begin, rows, [](int, int) { return true; });
  }
};

// The top square of a panel, as `substitute` reads it.
template <class T, int Width, class Diagonal = Divisor<T>>
struct Head {
  const Panel<T, Width>& panel;
  const Diagonal* divisors;

  INLINE void read_row(int i, T (&row)[Width]) const {
    forget_memory();
    panel.read_row(i, row);
  }
  INLINE Diagonal divisor(int i) const { return divisors[i]; }
};

// One step of forward substitution: solves the top rows of `matrix` with the panel's lower
// triangle, and eliminates them from the rows below.
template <int Kind, int Span, class T, int Width, class Matrix>
INLINE void eliminate(const Panel<T, Width>& panel, const Divisor<T>* divisors,
                      const Matrix& matrix, int columns) {
  for_columns<Span>(columns, [&](const ColumnPart<Span>& column) {
    T y[Span][Width];
#pragma unroll
    for (int s = 0; s < Span; ++s) {
#pragma unroll
      for (int i = 0; i < Width; ++i) y[s][i] = i < panel.width ? matrix(i, column.j(s)) : T{};
    }
    substitute<Sweeps<Kind, Sweep::none>, Span>(Head<T, Width>{panel, divisors}, y);
    warp::sync();
#pragma unroll
    for (int s = 0; s < Span; ++s) {
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        if (column.leads(s) && i < panel.width) matrix(i, column.j(s)) = y[s][i];
      }
    }
    panel.subtract(y, matrix, column, Width);
  });
}

}  // namespace xla_linalg::block
