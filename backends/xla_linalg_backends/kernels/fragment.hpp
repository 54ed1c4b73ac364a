// A small matrix that a group of threads holds between them. Routines take and give fragments, so
// one can start from the last one's result without a trip through global memory.
//
// On a GPU every loop over a fragment unrolls and every index is a constant, which keeps it in
// registers. On a CPU the group is one thread, T is a SIMD pack, and a size may be `at_most(n)`.
#pragma once

#include "group.hpp"
#include "scalar/chunk.hpp"

namespace xla_linalg {

enum class Layout {
  row_cyclic,     // thread i % size has all of row i, in slot i / size
  column_cyclic,  // the same for columns
  shared,         // in shared memory, where any thread can index it at run time
};

// With `Thread` as its group, a fragment also serves for a matrix of which every lane has a copy.
//
// Where the group's size does not divide the matrix's, some threads have a slot past its end. A
// routine may leave anything there, so none may rely on what it finds there.
template <class T, int Rows, int Columns, class Group, Layout Kind = Layout::row_cyclic>
struct Fragment {
  static constexpr bool by_rows = Kind == Layout::row_cyclic;
  // A line is a row or a column, whichever a thread has whole.
  static constexpr int lines = capacity(by_rows ? Rows : Columns);
  static constexpr int length = capacity(by_rows ? Columns : Rows);
  static constexpr int slots = ceil_div(lines, Group::size);

  T at[slots][length];
  SizeOf<Rows> rows;
  SizeOf<Columns> columns;

  // Sets those sizes that are known only at run time.
  INLINE void resize(int m, int n) {
    if constexpr (Rows < 0) rows = {m};
    if constexpr (Columns < 0) columns = {n};
  }

  static INLINE bool holds(int slot) { return Group::template holds<lines>(slot); }

  // The line in a slot. A slot past the end stands for the first, which spares loads a branch.
  static INLINE int line(int slot) { return holds(slot) ? Group::global_index(slot) : 0; }

  // Visits the slots in which some thread has a line from `first` on.
  template <class Visit>
  INLINE void slots_from(int first, Visit visit) const {
    if constexpr (by_rows) Group::slots(rows).each_from(first / Group::size, visit);
    if constexpr (!by_rows) Group::slots(columns).each_from(first / Group::size, visit);
  }

  // Calls `visit(slot, k)` for each of this thread's entries `at[slot][k]`.
  template <class Visit>
  INLINE void each_index(Visit visit) const {
    slots_from(0, [&](int slot) {
      if constexpr (by_rows) columns.each_from(0, [&](int k) { visit(slot, k); });
      if constexpr (!by_rows) rows.each_from(0, [&](int k) { visit(slot, k); });
    });
  }

  // Calls `visit(i, j, entry)` for the same, which includes those past the end.
  template <class Visit>
  INLINE void each(Visit visit) {
    each_index([&](int slot, int k) {
      visit(by_rows ? Group::global_index(slot) : k, by_rows ? k : Group::global_index(slot),
            at[slot][k]);
    });
  }

  // Sets each entry to `entry(i, j)`, and those past the end to zero.
  template <class Entry>
  INLINE void fill(Entry entry) {
    each([&](int i, int j, T& x) { x = (by_rows ? i : j) < lines ? entry(i, j) : T{}; });
  }

  INLINE void set_identity() {
    fill([](int i, int j) { return choose(i == j, T{1}, T{}); });
  }

  INLINE void scale_by(RealOf<T> factor) {
    each([&](int, int, T& x) { x = scale(x, factor); });
  }

  INLINE void set_nan_if(BoolOf<T> failed) {
    each([&](int, int, T& x) { x = choose(failed, not_a_number<T>(), x); });
  }

  // Whether those of this thread's entries for which `used(i, j)` holds are finite.
  template <class Used>
  INLINE BoolOf<T> is_finite(Used used) const {
    FiniteCheck<T> full, last;  // Only the last slot can be past the end.
    each_index([&](int slot, int k) {
      const int own = Group::global_index(slot);
      FiniteCheck<T>& check = lines % Group::size != 0 && slot == slots - 1 ? last : full;
      if (by_rows ? used(own, k) : used(k, own)) check.add(at[slot][k]);
    });
    return full.passed() && (last.passed() || !holds(slots - 1));
  }

  INLINE BoolOf<T> is_finite() const {
    return is_finite([](int, int) { return true; });
  }

  // The diagonal entry of a slot's line.
  INLINE T diagonal(int slot) const {
    const int first = slot * Group::size;
    T entry = at[slot][first];
    Exactly<Group::size>{}.each_from(1, [&](int rank) {
      if (first + rank < length)
        entry = choose(Group::rank() == rank, at[slot][first + rank], entry);
    });
    return entry;
  }

  // Collective, as is the next. Every thread gets the entry.
  INLINE T entry(int i, int j) const {
    const int owner = by_rows ? i : j;
    return Group::broadcast(at[owner / Group::size][by_rows ? j : i], owner % Group::size);
  }

  INLINE void read_row(int i, T* row) const {
    columns.each_from(0, [&](int j) { row[j] = entry(i, j); });
  }
};

// The most elements, up to 16 bytes, into which a row divides evenly.
template <class T>
constexpr int chunk_width(int columns) {
  int width = widest_chunk<T>;
  while (columns % width != 0) width /= 2;
  return width;
}

// It points to memory that it does not own, where the matrices of a warp's groups lie in turn.
template <class T, int Rows, int Columns, class Group>
struct Fragment<T, Rows, Columns, Group, Layout::shared> {
  static constexpr int width = chunk_width<T>(Columns);
  using Piece = Chunk<T, width>;
  static constexpr int row_chunks = Columns / width;

  // When each lane reads its own row, banks do not conflict if rows are an odd number of chunks
  // apart, and matrices an odd multiple of the group's size.
  static constexpr int row_pitch = Group::size == 1 ? row_chunks : row_chunks | 1;
  static constexpr int matrix_pitch =
      Group::size * sizeof(Piece) >= 128
          ? Rows * row_pitch
          : (ceil_div(Rows * row_pitch, Group::size) | 1) * Group::size;

  Piece* chunks;

  INLINE Piece& chunk(int i, int c) const { return chunks[i * row_pitch + c]; }
  INLINE T& operator()(int i, int j) const {
    return reinterpret_cast<T*>(&chunk(i, 0))[unsigned(j)];
  }

  INLINE T diagonal(int slot) const {
    const int i = Fragment<T, Rows, Columns, Group>::line(slot);
    return (*this)(i, i);
  }

  // A failure is rare, so this loop is not unrolled.
  INLINE void set_nan() const {
    Group::each_entry(Rows, Columns, [&](int i, int j) { (*this)(i, j) = not_a_number<T>(); });
  }

  // Many rows compile sooner if `Opaque`. For a first read of the matrix that costs registers.
  template <bool Opaque = false>
  INLINE void read_row(int i, T* row) const {
#pragma unroll
    for (int c = 0; c < row_chunks; ++c) {
      const Piece piece =
          Opaque ? warp::read_shared<RealOf<T>>(chunks, i * row_pitch + c) : chunk(i, c);
#pragma unroll
      for (int e = 0; e < width; ++e) row[c * width + e] = piece.at[e];
    }
  }

  INLINE void write_row(int i, const T* row) const {
#pragma unroll
    for (int c = 0; c < row_chunks; ++c) {
      Piece piece;
#pragma unroll
      for (int e = 0; e < width; ++e) piece.at[e] = row[c * width + e];
      chunk(i, c) = piece;
    }
  }
};

template <class T, int Rows, int Columns, class Group>
using ColumnFragment = Fragment<T, Rows, Columns, Group, Layout::column_cyclic>;

template <class T, int Rows, int Columns, class Group>
using SharedFragment = Fragment<T, Rows, Columns, Group, Layout::shared>;

// What a routine that can fail returns. `info` is 0 or a failure code of core/errors.py.
template <class Matrix>
struct Checked {
  Matrix matrix;
  int info;
};

// Collective. Between the two cyclic layouts it costs a shuffle for each entry, so a large matrix
// should go by way of shared memory.
template <Layout To, class T, int Rows, int Columns, class Group, Layout From>
INLINE Fragment<T, Rows, Columns, Group, To> convert(
    const Fragment<T, Rows, Columns, Group, From>& x) {
  Fragment<T, Rows, Columns, Group, To> y{};
  if constexpr (From == To) {
    y = x;
  } else if constexpr (From == Layout::shared && To == Layout::row_cyclic) {
    y.slots_from(0, [&](int r) { x.read_row(y.line(r), y.at[r]); });
  } else if constexpr (From == Layout::shared) {
    y.each_index([&](int c, int i) { y.at[c][i] = x(i, y.line(c)); });
  } else {
    y.each_index([&](int slot, int k) {
      Exactly<Group::size>{}.each_from(0, [&](int rank) {
        const int line = slot * Group::size + rank;
        if (line >= y.lines) return;
        const T entry = y.by_rows ? x.entry(line, k) : x.entry(k, line);
        y.at[slot][k] = choose(Group::rank() == rank, entry, y.at[slot][k]);
      });
    });
  }
  return y;
}

template <class Matrix>
INLINE auto to_rows(const Matrix& x) {
  return convert<Layout::row_cyclic>(x);
}

template <class Matrix>
INLINE auto to_columns(const Matrix& x) {
  return convert<Layout::column_cyclic>(x);
}

// Free of cost: each thread keeps its entries, and the result has the other cyclic layout.
template <bool Conjugated = false, class T, int Rows, int Columns, class Group, Layout Kind>
INLINE auto transposed(const Fragment<T, Rows, Columns, Group, Kind>& x) {
  constexpr Layout other = Kind == Layout::row_cyclic ? Layout::column_cyclic : Layout::row_cyclic;
  Fragment<T, Columns, Rows, Group, other> y;
  x.each_index([&](int slot, int k) { y.at[slot][k] = conjugate_if(Conjugated, x.at[slot][k]); });
  return y;
}

template <class Matrix>
INLINE auto adjoint(const Matrix& x) {
  return transposed<true>(x);
}

// Collective, with a barrier at each end. A smaller target takes the leading rows and columns.
template <class T, int Rows, int Columns, class Group, int M, int N, class Owners, Layout Kind>
INLINE void copy(const Fragment<T, M, N, Owners, Kind>& x,
                 const SharedFragment<T, Rows, Columns, Group>& target) {
  Group::sync();
  if (Owners::size == Group::size || Group::rank() == 0) {
    constexpr int lines = Kind == Layout::row_cyclic ? Rows : Columns;
    Owners::slots(Exactly<lines>{}).each_from(0, [&](int slot) {
      if (!Owners::template holds<lines>(slot)) return;
      const int own = Owners::global_index(slot);
      if constexpr (Kind == Layout::row_cyclic) {
        target.write_row(own, x.at[slot]);
      } else {
        Exactly<Rows>{}.each_from(0, [&](int i) { target(i, own) = x.at[slot][i]; });
      }
    });
  }
  Group::sync();
}

// The same, but the row in each slot goes to row `places[slot]`.
template <class T, int Rows, int Columns, class Group>
INLINE void scatter_rows(const Fragment<T, Rows, Columns, Group>& x, const int* places,
                         const SharedFragment<T, Rows, Columns, Group>& target) {
  Group::sync();
  x.slots_from(0, [&](int r) {
    if (x.holds(r)) target.write_row(places[r], x.at[r]);
  });
  Group::sync();
}

}  // namespace xla_linalg
