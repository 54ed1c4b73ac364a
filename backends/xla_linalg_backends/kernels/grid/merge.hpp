// The vectors of a real tridiagonal or bidiagonal matrix by divide and conquer, from parts of
// order 1.
//
// Two neighbouring parts and the entry between them make a diagonal matrix plus z z^T. Its vectors
// multiply theirs. They come from a z for which the computed roots are exact, and so are orthogonal
// however close those are: Gu and Eisenstat, "A divide-and-conquer algorithm for the symmetric
// tridiagonal eigenproblem" and "... for the bidiagonal SVD" (1995).
//
// A part of a bidiagonal leaves out its last row, unless that is the matrix's. So its last right
// vector has the value zero, and its last left vector stands for that row. Its values are squared.
#pragma once

#include "secular.hpp"
#include "task.hpp"
#include "tile.hpp"

namespace xla_linalg::grid {

// What a merge knows of one column of its parts.
struct MergedColumn {
  Pole pole;
  double value, z;  // z is zero if the column is deflated, and so stays as it is.
  double singular_value;
  int rank, count;  // among the poles that are not deflated
};

// `Config::lanes` threads have one column, and pass through the phases from number 2 up to
// number 3. They do so for merges of each order from number 0 up to number 1, which double. Between
// two phases a merge's threads must wait for each other, so a launch has several only if they lie
// in one block.
//
// Each side has three matrices: the vectors of the merges, and two that hold those of the parts in
// turn. Those of the right side come first, and are the eigenvectors if `Config::hermitian`.
template <class Config>
struct Merge : Kernel<Config, Merge<Config>> {
  using Real = typename Config::T;
  using Shared = Nothing;
  using Lanes = Group<Config::lanes, 4>;
  enum Operand { of_band, of_columns, of_poles, of_roots, of_order, of_sides };
  enum Phase { deflating, sorting, solving, correcting, forming, multiplying, ordering };
  static constexpr bool hermitian = Config::hermitian;
  static constexpr int sides = hermitian ? 1 : 2;
  static_assert(sizeof(MergedColumn) == 64 && sizeof(Pole) == 32 && sizeof(Root) == 48);

  // A weight is negligible only beside its own pole, which keeps the vectors of a graded matrix.
  // The norm is near 1, and nothing overflows if poles keep so far from zero.
  static constexpr double least_pole = 0x1p-180, negligible = is_single<Real> ? 0x1p-50 : 0x1p-108;

  static INLINE void compute(Task<Config> task, Shared&) {
    const int n = task.operand(of_band).columns / 2, thread = Block::global_index(task.part);
    // Collective calls need every lane, so the idle groups of a warp repeat the last column.
    const int j = min(thread / Lanes::size, n - 1);
    const bool exists = thread < n * Lanes::size, leads = thread == j * Lanes::size;
    const bool works = Lanes::any_in_lockstep(exists);
    if (task.number(0) == 2 && leads) start(task, j, n);
#pragma unroll 1
    for (int order = task.number(0); order <= task.number(1); order *= 2) {
      const int begin = j & -order;
      const Span span{
          task,   j,    begin, begin + order / 2, min(n, begin + order), n, lowest_one(order) % 2,
          exists, leads};
#pragma unroll 1
      for (int phase = task.number(2); phase < task.number(3); ++phase) {
        Block::sync();
        if (!works) continue;
        if (phase == deflating && leads) span.deflate();
        if (phase == sorting) span.sort();
        if (phase == solving) span.solve();
        if (phase == correcting) span.correct();
        if (phase == forming) span.form();
        if (phase == multiplying) span.multiply();
        if (phase == ordering) span.put_in_order();
      }
    }
  }

 private:
  template <class Record>
  static INLINE Record* records(const Task<Config>& task, int operand) {
    return reinterpret_cast<Record*>(task.template operand<double>(operand).entries);
  }

  static INLINE void start(const Task<Config>& task, int j, int n) {
    const auto band = task.operand(of_band);
    const double d = band(0, 2 * j), before = j ? band(0, 2 * j - 1) : 0,
                 after = band(0, 2 * j + 1);
    records<MergedColumn>(task, of_columns)[j].value =
        hermitian ? d - fabs(before) - fabs(after) : (j == n - 1) * d * d;
    task.operand(of_sides + 1)(j, j) = 1;
    if (!hermitian) task.operand(of_sides + 4)(j, j) = j == n - 1 && d < 0 ? -1 : 1;
  }

  // The merge that column j belongs to.
  struct Span {
    const Task<Config>& task;
    int j, begin, middle, end, n, turn;
    bool exists, leads;  // whether this thread stores entries of the column, and its records

    INLINE MergedColumn& column(int i) const { return records<MergedColumn>(task, of_columns)[i]; }
    INLINE Pole* poles() const { return records<Pole>(task, of_poles) + begin; }
    INLINE Root* roots() const { return records<Root>(task, of_roots) + begin; }
    INLINE Matrix<Real> of_merge(int side) const { return task.operand(of_sides + 3 * side); }
    INLINE Matrix<Real> of_parts(int side) const {
      return task.operand(of_sides + 3 * side + 2 - turn);
    }

    // The columns of a bidiagonal's parts whose values are zero, or -1. A rotation gathers their z
    // in the first, which has the pole zero.
    INLINE int first_null() const { return !hermitian && middle < n ? middle - 1 : -1; }
    INLINE int second_null() const { return !hermitian && end < n ? end - 1 : -1; }

    INLINE double z_of(int i) const {
      if (i < 0 || middle >= n) return 0;
      const double d = task.operand(of_band)(0, 2 * middle - 2),
                   e = task.operand(of_band)(0, 2 * middle - 1);
      const double entry = of_parts(0)(i < middle ? middle - 1 : middle, i);
      if (hermitian) return entry * copysign(sqrt(fabs(e)), i < middle ? 1.0 : e);
      return entry * (i < middle ? d : e);
    }

    struct Rotation {
      double cosine, sine, radius;
    };

    INLINE Rotation rotation() const {
      const double x = z_of(first_null()), y = z_of(second_null()), radius = sqrt(fma(x, x, y * y));
      constexpr double least = least_pole * 0x1p40;  // The weight stays, however small it is.
      return radius > least ? Rotation{x / radius, y / radius, radius} : Rotation{1, 0, least};
    }

    INLINE void deflate() const {
      MergedColumn& own = column(j);
      const double place = fabs(own.value) < least_pole ? least_pole : own.value, z = z_of(j);
      own.pole = {place};
      own.z = j != second_null() && z * z > negligible * fabs(place) ? z : 0;
      if (j == first_null()) own.pole.place = 0, own.z = rotation().radius;
    }

    INLINE void sort() const {
      MergedColumn& own = column(j);
      const double place = own.pole.place;
      int rank = 0, count = 0;
      Lanes::each(begin, end, [&](int i) {
        const double other = column(i).pole.place;
        const bool stays = column(i).z != 0;
        count += stays, rank += stays & (i < j ? other <= place : other < place);
      });
      rank = total(rank), count = total(count);
      if (!leads) return;
      double unit;  // a power of two, so that differences of nudges are exact
      set_high_bits(unit, exponent_bits(place));
      const Pole pole{place, rank * unit * 0x1p-70, own.z * own.z};
      own.rank = rank, own.count = count, own.pole.nudge = pole.nudge;
      own.singular_value = hermitian ? 0 : sqrt(place);
      if (own.z != 0) poles()[rank] = pole;
    }

    INLINE void solve() const {
      const int count = column(j).count, rank = j - begin;
      constexpr double tolerance = is_single<Real> ? 0x1p-27 : 0x1p-49;
      const Root root = secular_root<Lanes>(poles(), rank < count ? count : 0, rank, tolerance);
      if (rank < count && leads) roots()[rank] = root;
    }

    INLINE void correct() const {
      const MergedColumn own = column(j);
      const Pole* all = poles();
      const Root* found = roots();
      double weight = 1;
      Lanes::each(0, own.z == 0 ? 0 : own.count, [&](int i) {
        weight *= found[i].below(own.pole) *
                  rough_reciprocal(i == own.rank ? -1 : own.pole.minus(all[i]));
      });
      weight = Lanes::reduce(weight, [](double x, double y) { return x * y; });
      if (own.z == 0 || !leads) return;
      column(j).z = copysign(sqrt(weight), own.z);
      column(j).value = found[own.rank].value();
    }

    INLINE void form() const {
      const bool deflated = column(j).z == 0;
      const Root root = deflated ? Root{{}, 0} : roots()[column(j).rank];
      const int null = first_null(), other_null = second_null();
      const auto each_entry = [&](auto visit) {
        const MergedColumn* columns = &column(0);
        Lanes::each(begin, exists ? end : begin, [&](int i) {
          const double z = columns[i].z,
                       quotient = z * rough_reciprocal(root.below(columns[i].pole));
          const double right = deflated ? i == j : z == 0 ? 0 : quotient;
          const double left = deflated ? right : i == null ? -1 : right * columns[i].singular_value;
          visit(i, right, left);
        });
      };
      double of_right = 0, of_left = 0, at_null = 0;
      each_entry([&](int, double right, double left) {
        of_right = fma(right, right, of_right), of_left = fma(left, left, of_left);
      });
      of_right = reciprocal_root(Lanes::sum(of_right));
      if (!hermitian) of_left = reciprocal_root(Lanes::sum(of_left));
      const auto v = of_merge(0), u = of_merge(sides - 1);
      each_entry([&](int i, double right, double left) {
        v(i, j) = right * of_right;
        if (!hermitian) u(i, j) = left * of_left;
        if (i == null) at_null = right * of_right;
      });
      if (hermitian) return;
      at_null = Lanes::sum(at_null);
      Lanes::sync();
      if (null < 0 || !leads) return;
      const Rotation by = rotation();
      v(null, j) = j == other_null ? -by.sine : by.cosine * at_null;
      if (other_null >= 0) v(other_null, j) = j == other_null ? by.cosine : by.sine * at_null;
    }

    // For merges that are too small for `MergeProduct`.
    INLINE void multiply() const {
#pragma unroll 1
      for (int side = 0; side < sides; ++side) {
        const auto a = of_parts(side), b = of_merge(side);
        const auto c = task.operand(of_sides + 3 * side + 1 + turn);
#pragma unroll 1
        for (int i = begin + Lanes::rank(); i < end && exists; i += Lanes::size) {
          const int first = i < middle ? begin : middle, last = i < middle ? min(middle, n) : end;
          Real sum = 0;
#pragma unroll 8
          for (int l = first; l < last; ++l) sum = fma(a(i, l), b(l, j), sum);
          c(i, j) = sum;
        }
      }
    }

    // Eigenvalues rise, and singular values fall.
    INLINE void put_in_order() const {
      const MergedColumn* columns = &column(0);
      const double value = columns[j].value;
      int rank = 0;
      Lanes::each(0, n, [&](int i) {
        rank += i < j ? columns[i].value <= value : columns[i].value < value;
      });
      rank = total(rank);
      if (leads) task.template operand<int>(of_order)(0, hermitian ? rank : n - 1 - rank) = j;
    }

    static INLINE int total(int count) {
      return Lanes::reduce(count, [](int x, int y) { return x + y; });
    }
  };
};

// Operand 0 gets the vectors of the parts, operand 1, times those of their merges, operand 2.
// Number 0 is the order of a part, and number 1 the tiles that each has.
template <class Config>
struct MergeProduct : Kernel<Config, MergeProduct<Config>> {
  using Shared = Nothing;

  static INLINE void compute(Task<Config> task, Shared&) {
    const int order = task.number(0), index = task.part % task.number(1);
    const int top = task.part / task.number(1) * order, left = top & -(2 * order);
    const auto part = [&](int operand, int column, int columns) {
      auto x = task.operand(operand).from(top, column);
      x.rows = min(x.rows, order), x.columns = min(x.columns, columns);
      return x;
    };
    const auto c = part(0, left, 2 * order);
    if (index >= Tile<Config>::count(c)) return;
    Tile<Config> tile(c, index);
    tile.multiply(part(1, top, order), part(2, left, 2 * order), task.workspace, [](auto&, int) {});
    tile.store();
  }
};

}  // namespace xla_linalg::grid
