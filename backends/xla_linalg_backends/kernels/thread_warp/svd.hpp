// The SVD of a fragment that is not wide, and pinv and least squares by it: reduction to a real
// bidiagonal, then the QR iteration. Every thread of a group runs the same iteration, and rotates
// its own rows of the vectors. Every function is collective.
#pragma once

#include "../spectral/graded_svd.hpp"
#include "band_qr.hpp"
#include "householder_vector.hpp"

namespace xla_linalg {

// The normalized matrix is left diag(values) right^T, without a conjugate. The caller keeps `left`,
// or what it needs in its place.
template <class T, int N, class Threads, bool Vectors>
struct GolubKahan {
  using Real = RealOf<T>;

  Normalization<T> normalization;
  Fragment<Real, 1, N, Thread> values;
  Fragment<T, N, N, Threads> right;

  template <int M>
  INLINE explicit GolubKahan(Fragment<T, M, N, Threads>& a) {
    clear_padding(a);
    normalization = Normalization<T>::template of<Threads>(
        [&](auto visit) { a.each([&](int, int, T& x) { visit(x); }); });
    right.set_identity();
  }

  // `on_left(v, k, tau)` gets each reflector that acts on the rows from k down.
  template <bool StartsWithQr, int M, class OnLeft>
  INLINE void bidiagonalize(Fragment<T, M, N, Threads>& a, OnLeft on_left) {
    const bool sparse = is_zero(a.entry(M - 1, 0));
    Fragment<T, N, N, Threads> triangle;
    Exactly<N>{}.each_from(0, [&](int k) {
      const Real beta = eliminate_column(a, k, on_left);
      if constexpr (StartsWithQr) {
        triangle.slots_from(0, [&](int r) {
          const int i = Threads::global_index(r);
          triangle.at[r][k] = choose(i < k, a.at[r][k], choose(i == k, from_real<T>(beta), T{}));
        });
      } else {
        values.at[0][k] = beta;
        e_[k] = k + 1 < N ? eliminate_row(a, k) : 0;
      }
    });
    if constexpr (StartsWithQr) bidiagonalize<false>(triangle, on_left);
    sparse_ = sparse;
  }

  // Rotates the first N columns of `left` too, and returns the failure code.
  template <bool Sorts = true, class Left>
  INLINE int iterate(Left& left, int columns) {
    RealRows<T, Left::slots, N> left_rows(left);
    RealRows<T, decltype(right)::slots, N> right_rows(right);
    const Band<Real> band{values.at[0], e_, N};
    const bool converged = band.template bidiagonal_qr<Sorts>(left_rows.view(Vectors),
                                                              right_rows.view(Vectors), sparse_);
    left_rows.copy_to(left);
    right_rows.copy_to(right);
    return normalization.code(converged, columns);
  }

  // The conjugate of the product of a row of `right` and a vector. Not collective.
  INLINE T combine(int slot, const T* vector) const {
    T sum{};
    Exactly<N>{}.each_from(0, [&](int k) { sum = add_product(sum, right.at[slot][k], vector[k]); });
    return conjugate(sum);
  }

 private:
  Real e_[N];
  bool sparse_;

  // Each of these two returns its reflector's beta.
  template <int M, class OnLeft>
  static INLINE Real eliminate_column(Fragment<T, M, N, Threads>& a, int k, OnLeft on_left) {
    if (!is_complex<T> && k + 1 == M) return real_part(a.entry(k, k));
    HouseholderVector<T, M, Threads> v;
    const Reflector<T> reflector = v.make(k, [&](int r) { return a.at[r][k]; });
    v.apply_left(k, conjugate(reflector.tau), a, k + 1);
    on_left(v, k, reflector.tau);
    return reflector.beta;
  }

  template <int M>
  INLINE Real eliminate_row(Fragment<T, M, N, Threads>& a, int k) {
    if (!is_complex<T> && k + 2 == N) return real_part(a.entry(k, k + 1));
    HouseholderVector<T, N, Thread> v, conjugated;
    v.slots_from(k + 1, [&](int j) { v.at[j] = a.entry(k, j); });
    const Reflector<T> reflector = v.make(k + 1, [&](int j) { return v.at[j]; });
    v.slots_from(k + 1, [&](int j) { conjugated.at[j] = conjugate(v.at[j]); });
    conjugated.apply_right(k + 1, conjugate(reflector.tau), a, k + 1);
    if constexpr (Vectors) v.apply_right(k + 1, reflector.tau, right, 1);
    return reflector.beta;
  }
};

// A warp's shared memory for graded matrices. It may overlay data that is no longer needed.
template <class T, int M, int N, class Threads>
class SvdWorkspace {
 public:
  // Collective. As `GradedSvd::needs_sorting`, but before the normalization, whose exponents it
  // shares. Subnormal entries count as small.
  static INLINE bool needs_sorting(const Fragment<T, M, N, Threads>& a) {
    int rows[ceil_div(M, Threads::size)] = {}, columns[N] = {}, largest = 0;
    a.each_index([&](int r, int j) {
      const int bits = a.holds(r) ? exponent_bits(a.at[r][j]) : 0;
      rows[r] = max(rows[r], bits), columns[j] = max(columns[j], bits);
      largest = max(largest, bits);
    });
    constexpr int reach = binades_for_sorting << Format<RealOf<T>>::shift;
    const int bound = max(Threads::maximum(largest) - reach, 1);
    unsigned large_columns = 0;
    bool small_row = false;
    a.columns.each_from(0, [&](int j) { large_columns |= unsigned(columns[j] >= bound) << j; });
    a.slots_from(0, [&](int r) { small_row |= rows[r] < bound && Threads::global_index(r) < N; });
    large_columns = Threads::reduce(large_columns, [](unsigned x, unsigned y) { return x | y; });
    const bool empty_corner = is_zero(a.entry(0, 0));
    return Threads::any(small_row) || empty_corner || large_columns != ~0u >> (32 - N);
  }

  // Collective in the warp, as is the next. Sorts `a` if it is `graded`.
  INLINE void sort(Fragment<T, M, N, Threads>& a, bool graded) {
    warp::sync();
    a.each([&](int i, int j, T x) {
      if (i < M) copy()(i, j) = x;
    });
    Threads::sync();
    GradedSvd<T, Sorters>::sort(copy(), graded, own().keys, own().pivots);
    a.fill(copy());
  }

  // Gives the singular vectors the order of the matrix as it was.
  INLINE void restore(Fragment<T, M, M, Threads>& left, Fragment<T, N, N, Threads>& right) {
    restore_rows(right, own().pivots), restore_rows(left, own().pivots + N);
  }

 private:
  // A few of 100,000 random matrices this small count as graded, and the launch waits for them.
  using Sorters = Group<Threads::size, M <= 4 ? 2 * M : 1>;

  struct {
    T entries[M * N | 1];
    int keys[N + M];
    signed char pivots[2 * N];
  } groups_[Threads::per_warp];

  INLINE auto& own() { return groups_[Threads::index()]; }
  INLINE View<T> copy() { return {own().entries, M, N, 1, M}; }

  template <class Matrix>
  INLINE void restore_rows(Matrix& x, const signed char* pivots) {
    int places[Matrix::slots];  // of this thread's rows, once sorted
    x.slots_from(0, [&](int r) { places[r] = x.line(r); });
#pragma unroll Sorters::unroll
    for (int k = 0; k < N; ++k) {
      x.slots_from(0, [&](int r) {
        places[r] = places[r] == k ? pivots[k] : places[r] == pivots[k] ? k : places[r];
      });
    }
    x.columns.each_from(0, [&](int j) {
      Threads::sync();
      x.slots_from(0, [&](int r) {
        if (x.holds(r)) copy()(x.line(r), 0) = x.at[r][j];
      });
      Threads::sync();
      x.slots_from(0, [&](int r) { x.at[r][j] = copy()(places[r], 0); });
    });
  }
};

template <class T, int M, int N, class Threads>
struct SingularSystem {
  Fragment<T, M, M, Threads> u;
  Fragment<RealOf<T>, 1, N, Thread> values;  // in falling order
  ColumnFragment<T, N, N, Threads> vh;
  int info;
};

// Collective in the warp. A group that is not `active` may hold anything. For a wide matrix, pass
// its transpose and the number of its own `columns`, which the failure codes count.
template <bool Vectors, class T, int M, int N, class Threads>
INLINE SingularSystem<T, M, N, Threads> svd(Fragment<T, M, N, Threads> a,
                                            SvdWorkspace<T, M, N, Threads>& workspace,
                                            bool active = true, int columns = N) {
  const bool graded = workspace.needs_sorting(a) && active;
  const bool sorts = warp::ballot(graded);
  GolubKahan<T, N, Threads, Vectors> solver(a);
  if (sorts) workspace.sort(a, graded);
  Fragment<T, M, M, Threads> left;
  left.set_identity();
  solver.template bidiagonalize<starts_with_qr(M, N)>(a, [&](const auto& v, int k, T tau) {
    if constexpr (Vectors) v.gathered(k).apply_right(k, tau, left, 0);
  });
  const int info = solver.iterate(left, columns);
  if (Vectors && sorts) workspace.restore(left, solver.right);
  solver.values.scale_by(1 / solver.normalization.factor);
  return {left, solver.values, transposed(solver.right), info};
}

// Singular values up to `tolerance` times the greatest count as zero, here and in the next.
template <class T, int M, int N, class Threads>
INLINE Checked<Fragment<T, N, M, Threads>> pinv(Fragment<T, M, N, Threads> a, double tolerance,
                                                int columns = N) {
  GolubKahan<T, N, Threads, true> solver(a);
  Fragment<T, M, M, Threads> left;
  left.set_identity();
  solver.template bidiagonalize<false>(
      a, [&](const auto& v, int k, T tau) { v.gathered(k).apply_right(k, tau, left, 0); });
  Checked<Fragment<T, N, M, Threads>> result;
  result.info = solver.template iterate<false>(left, columns);
  RealOf<T>*weights = solver.values.at[0], greatest = 0;
  a.columns.each_from(0, [&](int k) { greatest = max(greatest, weights[k]); });
  const Cutoff<RealOf<T>> cutoff(greatest, tolerance, solver.normalization.factor);
  a.columns.each_from(0, [&](int k) { weights[k] = cutoff.inverse(weights[k]); });
  solver.right.each([&](int, int k, T& x) { x = scale(x, weights[k]); });
  a.rows.each_from(0, [&](int j) {
    T row[N];
    a.columns.each_from(0, [&](int k) { row[k] = left.entry(j, k); });
    result.matrix.slots_from(
        0, [&](int r) { result.matrix.at[r][j] = scale(solver.combine(r, row), cutoff.late); });
  });
  return result;
}

template <class T, int N, int Nrhs, class Threads>
struct LeastSquaresFit {
  Fragment<T, N, Nrhs, Threads> solution;
  Fragment<RealOf<T>, 1, Nrhs, Thread> residuals;
  Fragment<RealOf<T>, 1, N, Thread> values;  // times `factor`
  RealOf<T> factor;
  int rank, info;
};

// The reflectors and rotations that would form U act on b instead. The error is relative to the
// largest column, so columns in mixed units need spectral/least_squares.hpp.
template <class T, int M, int N, int Nrhs, class Threads>
INLINE LeastSquaresFit<T, N, Nrhs, Threads> lstsq(Fragment<T, M, N, Threads> a,
                                                  Fragment<T, M, Nrhs, Threads> b,
                                                  double tolerance) {
  using Real = RealOf<T>;
  GolubKahan<T, N, Threads, true> solver(a);
  clear_padding(b);
  solver.template bidiagonalize<false>(
      a, [&](const auto& v, int k, T tau) { v.apply_left(k, conjugate(tau), b, 0); });

  // Every thread gets the transpose of b's first N rows. No solution can reduce the others.
  LeastSquaresFit<T, N, Nrhs, Threads> fit{};
  Real* residuals = fit.residuals.at[0];
  Fragment<T, Nrhs, N, Thread> y;
  y.fill([&](int j, int k) { return b.entry(k, j); });
  b.each([&](int i, int j, T x) { residuals[j] += i < N ? 0 : squared_modulus(x); });
  b.columns.each_from(0, [&](int j) { residuals[j] = Threads::sum(residuals[j]); });
  fit.info = solver.iterate(y, N);
  fit.values = solver.values, fit.factor = solver.normalization.factor;

  const Cutoff<Real> cutoff(fit.values.at[0][0], tolerance, fit.factor);
  fit.values.each([&](int, int k, Real value) {
    const Real weight = cutoff.inverse(value);
    fit.rank += weight != 0;
    b.columns.each_from(0, [&](int j) {
      // Multiplying by zero, unlike skipping the term, keeps a NaN.
      residuals[j] += squared_modulus(scale(y.at[j][k], Real(weight == 0)));
      y.at[j][k] = scale(conjugate(y.at[j][k]), weight);
    });
  });
  fit.solution.each_index([&](int r, int j) {
    fit.solution.at[r][j] = scale(solver.combine(r, y.at[j]), cutoff.late);
  });
  return fit;
}

}  // namespace xla_linalg
