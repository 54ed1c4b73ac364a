// Least squares from an SVD in memory. A matrix whose columns or rows differ in size is factored
// again by Jacobi's method. core/ops/least_squares/equilibration.py explains the default cut-off.
#pragma once

#include "../launch/batch.hpp"
#include "../scalar/compensated_sum.hpp"
#include "one_sided_jacobi.hpp"

namespace xla_linalg {

// The input times `factor`, or its transpose if it is wide, is left diag(values) right^T. Each
// function is collective.
template <class Config, class Threads>
struct LeastSquares {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Jacobi = OneSidedJacobi<T, Threads>;

  // The errors of an SVD are eps times the largest column. Up to this ratio of the columns' norms,
  // or of the singular values, that is within a digit of eps times each.
  static constexpr int most_ratio = 8;
  // Jacobi's vectors are less nearly orthogonal than reflections make them.
  static constexpr int refinements = 2;

  const SpectralArguments<Config>& arguments;
  Index matrix;
  Real factor;
  View<T> left, right;
  Real* weights;  // for each singular value its `Cutoff::inverse`
  T *y, *x;       // one entry for each singular value, and one for each column

  // The second input is b if the kernel solves, and otherwise each matrix's tolerance.
  INLINE Real tolerance() const {
    if constexpr (Config::solves) return Real(arguments.tolerance);
    return real_part(input_matrix<typename Config::B>(arguments, 1, matrix)(0, 0));
  }

  // Takes the extreme singular values. If it holds for any group in the warp, call `refactor`.
  INLINE bool needs_jacobi(Real greatest, Real least) const {
    const bool suspect = most_ratio * least < greatest;
    if (!warp::ballot(suspect)) return false;
    measure_columns();
    const Extent norms = extent(column_norms(), arguments.columns);
    // The reflections' long sums can hide a dependence from the default cut-off.
    const Real noise = fma(Real(2 * left.rows), unit_roundoff<Real>(), tolerance());
    const bool doubtful = Config::default_cutoff && least <= noise * greatest;
    const bool weighted = Threads::any(has_light_row(norms.greatest));
    Threads::sync();
    return suspect && (doubtful || weighted || most_ratio * norms.least < norms.greatest);
  }

  // Between barriers. Finds the vectors and weights again if `wanted`, and returns a failure code.
  INLINE int refactor(bool wanted) const {
    const int n = wanted * right.rows;
    if (wanted) load();
    Threads::sync();
    const bool converged = Jacobi{left, right}.run(wanted, [&](int k, Real norm) {
      return has_null_vectors() && norm <= size_of_terms(k) * rounding() * working_scale<Real>();
    });
    Real* values = reinterpret_cast<Real*>(y);
    Threads::each(0, n, [&](int k) { values[k] = normalize(left[k]); });
    Threads::sync();
    Threads::each(0, n, [&](int k) {
      const Real size = Config::default_cutoff ? size_of_terms(k) : extent(values, n).greatest;
      weights[k] = Cutoff<Real>(size, tolerance(), factor).inverse(values[k]);
      if (has_null_vectors() && weights[k] == 0) clean_null_vector(k, size);
    });
    Threads::sync();
    return Normalization<T>{true, factor}.code(converged, arguments.columns);
  }

  // After a barrier. Writes the solution, the residuals and the rank, for one column of b after
  // another. `sums` is for `Threads::sum`.
  INLINE void solve(bool writes, bool refactored, int code, Real* sums) const {
    const auto a = input();
    const auto b = input_matrix<typename Config::B>(arguments, 1, matrix);
    const int m = arguments.rows, n = arguments.columns, nrhs = arguments.nrhs;
    const auto solution = output_matrix<T>(arguments.outputs[0], matrix, n, nrhs);
    const auto residuals = output_matrix<Real>(arguments.outputs[1], matrix, 1, nrhs);
    const Real late = Cutoff<Real>(0, 0, factor).late;
    const int steps = warp::ballot(refactored) ? 1 + refinements : 1;
#pragma unroll 1
    for (int column = 0; column < nrhs; ++column) {
      const auto residual = [&](int i, int terms) {
        return dot(
            terms, b(i, column), [&](int j) { return scale(a(i, j), -late); },
            [&](int j) { return x[j]; });
      };
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        add_solution(step == 0 || refactored, step > 0,
                     [&](int i) { return residual(i, step > 0 ? n : 0); });
        if (steps > 1) remove_null_vectors(refactored && has_null_vectors());
      }
      Real square = 0;
      Threads::each(0, m, [&](int i) { square += squared_modulus(residual(i, n)); });
      square = Threads::sum(square, sums);
      if (steps > 1) {
        remove_residual_leak(refactored && m > n, square, [&](int i) { return residual(i, n); });
      }
      Threads::each(0, writes * n, [&](int j) {
        solution(j, column) = code ? not_a_number<T>() : scale(x[j], late);
      });
      if (writes && Threads::rank() == 0)
        residuals(0, column) = code ? not_a_number<Real>() : square;
    }
    write_rank(writes, code);
  }

  // After a barrier. Writes the `Factors` of core/ops/least_squares/equilibration.py.
  template <class Workspace>
  INLINE void write_factors(const Workspace& workspace, bool refactored, int code) const {
    const View<T> u = is_wide() ? right : left, v = is_wide() ? left : right;
    const int count = right.rows;
    const Real late = Cutoff<Real>(0, 0, factor).late;
    const bool cleaned = refactored && has_null_vectors();
    workspace.store(workspace.output(0, u.rows, count), code,
                    [&](int i, int k) { return weights[k] ? u(i, k) : T{}; });
    workspace.store(workspace.output(2, v.rows, count), code,
                    [&](int j, int k) { return weights[k] ? conjugate(v(j, k)) : T{}; });
    Threads::each(0, workspace.writes * v.rows, [&](int j) {
      bool is_free = is_wide();
#pragma unroll 1
      for (int k = 0; k < count; ++k) is_free |= weights[k] == 0 && !is_zero(v(j, k));
      static_cast<bool*>(arguments.outputs[3])[matrix * v.rows + j] = is_free;
    });
    Threads::sync();
    Threads::each(0, cleaned * count, [&](int k) { orthogonalize_to_null_vectors(k); });
    Threads::sync();
    workspace.store(workspace.output(1, v.rows, count), code, [&](int j, int k) {
      return scale(scale(conjugate(v(j, k)), weights[k]), late);
    });
    write_rank(workspace.writes, code);
  }

 private:
  struct Extent {
    Real least, greatest;
  };

  INLINE bool is_wide() const { return arguments.rows < arguments.columns; }
  INLINE bool has_null_vectors() const { return Config::default_cutoff && !is_wide(); }
  INLINE auto input() const { return input_matrix<typename Config::A>(arguments, 0, matrix); }
  INLINE T scaled(T entry) const { return scale(scale(entry, factor), working_scale<Real>()); }
  INLINE Real* column_norms() const { return reinterpret_cast<Real*>(x); }

  // The default cut-off, but never the wider one of half precision, whose input alone is rounded.
  INLINE Real rounding() const {
    return min(tolerance(), Real(20 + right.rows) * unit_roundoff<Real>());
  }

  // Between barriers. The norms are those of the scaled columns.
  INLINE void measure_columns() const {
    const auto a = input();
    Threads::each(0, arguments.columns, [&](int j) {
      Real square = 0;
#pragma unroll 4
      for (int i = 0; i < arguments.rows; ++i) square += squared_modulus(scaled(a(i, j)));
      column_norms()[j] = sqrt(square);
    });
    Threads::sync();
  }

  // Ends with a barrier, as does the next. Multiplies a right-hand side by the pseudo-inverse, one
  // factor after another, and gives x the result or adds it.
  template <class Column>
  INLINE void add_solution(bool wanted, bool adds, Column column) const {
    const View<T> u = is_wide() ? right : left, v = is_wide() ? left : right;
    Threads::each(0, wanted * u.columns, [&](int k) {
      y[k] = scale(dot(u.rows, T{}, [&](int i) { return conjugate(u(i, k)); }, column), weights[k]);
    });
    Threads::sync();
    combine(v, wanted, adds);
  }

  // The left vectors are off the range by eps times the condition number, which lets a large
  // residual r into the solution. A^H r has no such error if its sums are compensated. A part that
  // is not small beside r is rounding noise itself, and stays.
  template <class Residual>
  INLINE void remove_residual_leak(bool wanted, Real squared_norm, Residual residual) const {
    const auto a = input();
    const int n = wanted * right.rows;
    Threads::each(0, n, [&](int j) {
      CompensatedSum<T> sum;
#pragma unroll 1
      for (int i = 0; i < left.rows; ++i) sum.add(conjugate(scale(a(i, j), factor)), residual(i));
      y[j] = sum.total();
    });
    Threads::sync();
    const Real early = Cutoff<Real>(0, 0, factor).early;
    Threads::each(0, n, [&](int j) {
#pragma unroll 1
      for (int k = 0; k < n; ++k) {
        const T along =
            dot(n, T{}, [&](int l) { return right(l, k); }, [&](int l) { return y[l]; });
        const T part = scale(along, weights[k] * (1 / early));
        if (!(squared_modulus(part) < unit_roundoff<Real>() * squared_norm)) continue;
        x[j] = add_product(x[j], conjugate(right(j, k)), scale(part, weights[k]));
      }
    });
    Threads::sync();
  }

  INLINE void remove_null_vectors(bool wanted) const {
    Threads::each(0, wanted * right.columns, [&](int k) {
      const int terms = weights[k] == 0 ? right.rows : 0;
      y[k] =
          negate(dot(terms, T{}, [&](int j) { return right(j, k); }, [&](int j) { return x[j]; }));
    });
    Threads::sync();
    combine(right, wanted, true);
  }

  INLINE void combine(View<T> v, bool wanted, bool adds) const {
    Threads::each(0, wanted * v.rows, [&](int j) {
      const T sum = dot(
          v.columns, T{}, [&](int k) { return conjugate(v(j, k)); }, [&](int k) { return y[k]; });
      x[j] = adds ? add(x[j], sum) : sum;
    });
    Threads::sync();
  }

  // The rest are not collective.
  static INLINE Extent extent(const Real* sizes, int count) {
    Extent found{sizes[0], sizes[0]};
#pragma unroll 1
    for (int k = 1; k < count; ++k) {
      found = {min(found.least, sizes[k]), max(found.greatest, sizes[k])};
    }
    return found;
  }

  INLINE void write_rank(bool writes, int code) const {
    if (!writes || Threads::rank() != 0) return;
    Index rank = 0;
#pragma unroll 1
    for (int k = 0; k < right.rows; ++k) rank += weights[k] != 0;
    static_cast<Index*>(arguments.outputs[Config::outputs - 2])[matrix] = code ? -1 : rank;
  }

  // Whether one of this thread's rows is nonzero, but far below the largest column's entries.
  INLINE bool has_light_row(Real largest_column) const {
    const auto a = input();
    const Real limit = largest_column * Real(1.0 / (most_ratio * most_ratio));
    bool found = false;
    Threads::each(0, arguments.rows, [&](int i) {
      Real square = 0;
#pragma unroll 2
      for (int j = 0; j < arguments.columns; ++j) square += squared_modulus(scaled(a(i, j)));
      found |= square > 0 && square * Real(arguments.rows) < limit * limit;
    });
    return found;
  }

  // The greatest norm of a column that is rounding noise beside the largest and, unless the matrix
  // is wide, far below the next larger one.
  INLINE Real noise_level() const {
    const Real* norms = column_norms();
    const int n = arguments.columns;
    const Real limit = 4 * unit_roundoff<Real>() * extent(norms, n).greatest;
    if (is_wide()) return limit;
    const Real step = sizeof(Real) == 4 ? Real(2.422e-5) : Real(3.667e-11);  // eps^(2/3)
    Real level = 0;
#pragma unroll 1
    for (int j = 0; j < n; ++j) {
      bool is_noise = norms[j] <= limit;
#pragma unroll 1
      for (int k = 0; k < n && is_noise; ++k) {
        is_noise = norms[k] <= norms[j] || norms[k] * step >= norms[j];
      }
      if (is_noise) level = max(level, norms[j]);
    }
    return level;
  }

  // By default, a column that is rounding noise becomes zero.
  INLINE void load() const {
    const auto a = input();
    const int columns = arguments.columns, n = right.rows;
    const Real noise = Config::default_cutoff ? noise_level() : 0;
    Threads::each(0, arguments.rows * columns, [&](int flat) {
      const int i = flat / columns, j = flat % columns;
      (is_wide() ? left(j, i) : left(i, j)) = column_norms()[j] > noise ? scaled(a(i, j)) : T{};
    });
    Threads::each(0, n * n,
                  [&](int flat) { right(flat % n, flat / n) = flat % n == flat / n ? T{1} : T{}; });
  }

  // Returns the norm that the column had, at the scale of `factor`.
  INLINE Real normalize(typename View<T>::Column column) const {
    Real square = 0;
#pragma unroll 2
    for (int i = 0; i < left.rows; ++i) square += squared_modulus(column[i]);
    const Real inverse = square < Jacobi::least_square() ? 0 : reciprocal_root(square);
#pragma unroll 2
    for (int i = 0; i < left.rows; ++i) column[i] = scale(column[i], inverse);
    return square * inverse * (1 / working_scale<Real>());
  }

  // Singular value k is the norm of a sum of multiples of the columns. This is the size of those
  // terms, and the value is noise if it is within their rounding. A wide matrix has more of them.
  INLINE Real size_of_terms(int k) const {
    const View<T> v = is_wide() ? left : right;
    Real square = 0;
#pragma unroll 1
    for (int j = 0; j < v.rows; ++j) square += squared_modulus(scale(v(j, k), column_norms()[j]));
    return sqrt(square) * sqrt(Real(v.rows) / Real(v.columns)) * (1 / working_scale<Real>());
  }

  // A null vector of large columns can have an entry for a small column that is only their
  // rounding. It is zeroed, or the shortest solution would use it to shrink that column's large
  // unknown.
  INLINE void clean_null_vector(int k, Real size) const {
    const Real noise = size * rounding() * working_scale<Real>();
#pragma unroll 1
    for (int j = 0; j < right.rows; ++j) {
      if (taxicab_norm(right(j, k)) * column_norms()[j] < noise) right(j, k) = T{};
    }
  }

  INLINE void orthogonalize_to_null_vectors(int k) const {
    const int n = weights[k] == 0 ? 0 : right.rows;
#pragma unroll 1
    for (int step = 0; step < (1 + refinements) * n; ++step) {
      const int null = step % n;
      if (weights[null] != 0) continue;
      const T along = dot(
          n, T{}, [&](int j) { return conjugate(right(j, null)); },
          [&](int j) { return right(j, k); });
#pragma unroll 1
      for (int j = 0; j < n; ++j)
        right(j, k) = subtract_product(right(j, k), along, right(j, null));
    }
  }

  template <class First, class Second>
  static INLINE T dot(int count, T sum, First first, Second second) {
#pragma unroll 4
    for (int i = 0; i < count; ++i) sum = add_product(sum, first(i), second(i));
    return sum;
  }
};

}  // namespace xla_linalg
