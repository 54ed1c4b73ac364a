// The balanced Schur form of core/ops/schur/, D^-1 A D = Z G T G^H Z^H.
//
// A real matrix keeps its real Z, so its products cost a quarter. The rotations in G make the 2 x 2
// blocks of its real form triangular.
#pragma once

#include <cmath>

#include "blas.hpp"

namespace xla_linalg::lapack {

// What a Schur form needs to know of the sizes of a matrix's entries.
class Sizes {
 public:
  template <class T>
  __attribute__((noinline)) Sizes(Operands& on, Matrix<T> a)
      : n(a.rows), entries(on.scratch<double>(n, n + 5).corner(n, n)) {
    std::transform(a.data, a.data + a.size(), entries.data, taxicab<T>);
    std::fill_n(units, 2 * n, 1);
  }

  // This and the next are the steps of balancing.py.
  __attribute__((noinline)) double least_norm() const {
    double most = 0;
    for (Index j = 0; j < n; ++j) {
      for (Index i = 0; i <= j; ++i) most = std::max(most, entries(i, j) * entries(j, i));
    }
    return std::sqrt(most);
  }

  // The `range` is the dtype's largest exponent.
  __attribute__((noinline)) void balance(double harmless, int range) {
    find_largest();
    const double largest = *std::max_element(rows, rows + n);
    const double floor = std::clamp(harmless, std::ldexp(largest, -range / 2), largest);
    if (largest <= tolerated * floor) return;
    for (int step = 0; step < 4; ++step, find_largest()) {
      for (Index k = 0; k < n; ++k) {
        const double whole = std::sqrt(std::max(rows[k], floor) / std::max(columns[k], floor));
        units[k] *= step % 2 ? std::sqrt(whole) : whole;
      }
    }
    bool is_needed = false;
    for (Index k = 0; k < n; ++k) {
      const int exponent = std::ilogb(units[k] * std::sqrt(2.0));
      units[k] = std::ldexp(1.0, std::clamp(exponent, -range / 5, range / 5));
      is_needed |= units[k] > tolerated || units[k] < 1 / tolerated;
    }
    if (!is_needed) std::fill_n(units, n, 1);
    find_largest();
  }

  // The QR iteration keeps the digits of a graded matrix if its largest rows come first.
  __attribute__((noinline)) void find_places(Index* places) const {
    const auto [least, most] = std::minmax_element(rows, rows + n);
    const bool is_graded = *most > graded * *least;
    for (Index i = 0; i < n; ++i) {
      places[i] = is_graded ? 0 : i;
      for (Index k = 0; k < n && is_graded; ++k) {
        const double own = rows[i] * columns[i], other = rows[k] * columns[k];
        places[i] += other > own || (other == own && k < i);
      }
    }
  }

  // The `lines` of `values_and_noise` in form.py.
  __attribute__((noinline)) void find_lines() {
    double& largest = largest_line;
    for (Index k = 0; k < n; ++k) largest = std::max(largest, std::min(rows[k], columns[k]));
    for (Index k = 0; k < n; ++k) {
      const double line = std::min(rows[k], columns[k]);
      lines[k] = std::max(line * (line / largest), entries(k, k));
    }
  }

  const Index n;
  const Matrix<double> entries;
  double *const units = &entries(0, n), *const inverses = units + n, *const lines = inverses + n;
  double largest_line = std::numeric_limits<double>::min();

 private:
  static constexpr double tolerated = 4, graded = 256;
  double *const rows = lines + n, *const columns = rows + n;  // their largest entries, in `units`

  __attribute__((noinline)) void find_largest() {
    std::fill_n(rows, n, 0);
    for (Index k = 0; k < n; ++k) inverses[k] = 1 / units[k];
    for (Index j = 0; j < n; ++j) {
      double column = 0;
      for (Index i = 0; i < n; ++i) {
        const double size = entries(i, j) * (units[j] * inverses[i]);
        rows[i] = std::max(rows[i], size), column = std::max(column, size);
      }
      columns[j] = column;
    }
  }
};

// T and G. Each pair of values has the block [[c, -s], [s, -c]] in G, where c is imaginary.
template <class Real>
struct ComplexForm {
  using Value = std::complex<Real>;

  ComplexForm(Operands& on, Index n)
      : t(on.scratch<Value>(n, n)),
        rotations(on.scratch<Value>(n).data),
        noise(on.scratch<double>(n).data) {
    std::fill_n(rotations, n, Value(0));
  }

  // x becomes x G, or G^H x from the left. The `direction` -1 undoes that.
  __attribute__((noinline)) void rotate(Matrix<Value> x, bool from_left, Real direction) const {
    if (from_left) x = x.transposed();
    for (Index k = 0; k + 1 < t.rows; ++k) {
      const Real s = rotations[k].real() * direction;
      const Real c = rotations[k].imag() * (from_left ? -direction : direction);
      for (Index i = 0; i < x.rows && s != 0; ++i) {
        Real *u = reinterpret_cast<Real*>(&x(i, k)), *v = reinterpret_cast<Real*>(&x(i, k + 1));
        const Real u_re = u[0], u_im = u[1], v_re = v[0], v_im = v[1];
        u[0] = v_re * s - u_im * c, u[1] = v_im * s + u_re * c;
        v[0] = v_im * c - u_re * s, v[1] = -v_re * c - u_im * s;
      }
    }
  }

  // LAPACK gives a block equal entries on its diagonal. A `noise` comes in as the weighted size of
  // the lines that a column of Z mixes, and negated if that is only one.
  __attribute__((noinline)) void triangularize(const Value* values) {
    const Index n = t.rows;
    for (Index k = 0; k + 1 < n; ++k) {
      if (t(k + 1, k) == Value(0)) continue;
      const Value rotation(t(k + 1, k).real(), values[k].imag());
      rotations[k] = rotation / std::abs(rotation);
      noise[k] = noise[k + 1] = (std::abs(noise[k]) + std::abs(noise[k + 1])) / 2;
    }
    rotate(t, false, 1), rotate(t, true, 1), keep_triangle(t, true);
    for (Index k = 0; k < n; ++k) {
      t(k, k) = values[k];
      noise[k] = std::signbit(noise[k]) ? 0 : (noise[k] + taxicab(values[k])) * rounding();
    }
  }

  double rounding() const { return (12 + t.rows / 4.) * eps; }

  static constexpr Real eps = std::numeric_limits<Real>::epsilon();
  const Matrix<Value> t;
  Value* const rotations;  // s + c, at the first value of a pair
  double* const noise;     // in each eigenvalue
};

// Multiplies the rows and the columns of a matrix that lies by columns.
template <class T>
__attribute__((noinline)) void rescale(Matrix<T> x, const double* rows, const double* columns) {
  for (Index j = 0; j < x.columns; ++j) {
    T* column = &x(0, j);
    for (Index i = 0; i < x.rows; ++i) column[i] *= RealOf<T>(rows[i] * columns[j]);
  }
}

template <class T>
struct Balanced {
  __attribute__((noinline)) Balanced(Operands& on, Matrix<T> given)
      : a(on.copied(given)), sizes(on, a), least_norm(sizes.least_norm()) {}

  // It shrinks no entry below `harmless`. Returns false if `a` is out of range.
  __attribute__((noinline)) bool balance(double harmless) {
    if (!is_ordinary(a)) return false;
    sizes.balance(std::max(harmless, least_norm), std::numeric_limits<RealOf<T>>::max_exponent);
    sizes.find_lines();
    rescale(a, sizes.inverses, sizes.units);
    return true;
  }

  const Matrix<T> a;
  Sizes sizes;
  const double least_norm;
};

template <class T>
struct SchurForm : Balanced<T>, ComplexForm<RealOf<T>> {
  using Real = RealOf<T>;
  using Value = std::complex<Real>;
  using Balanced<T>::a, Balanced<T>::sizes;

  __attribute__((noinline)) SchurForm(Operands& on, Matrix<T> given)
      : Balanced<T>(on, given), ComplexForm<Real>(on, a.rows), z(on.scratch<T>(a.rows, a.rows)) {}

  // Returns whether it has found the form. It spoils `a`.
  __attribute__((noinline)) bool find(Operands& on, double harmless = 0) {
    if (!this->balance(harmless)) return false;
    const Index n = a.rows;
    Index* places = on.scratch<Index>(n).data;
    sizes.find_places(places);
    const Matrix<T> form = z, vectors = a;
    for (Index j = 0; j < n; ++j) {
      for (Index i = 0; i < n; ++i) form(places[i], places[j]) = a(i, j);
    }
    Value* values = on.scratch<Value>(n).data;
    Real* parts = on.scratch<Real>(n, 2).data;  // of real input's values, or else workspace
    const bool converged = on.with_workspace<T>([&](T* work, Index length, Index* info) {
      const auto gees = [&](auto... rest) {
        call(on.job.library.gees, 'V', 'N', places, n, form.data, n, Index(0), rest..., places,
             info);
      };
      if constexpr (is_complex<T>) {
        gees(values, vectors.data, n, work, length, parts);
      } else {
        gees(parts, parts + n, vectors.data, n, work, length);
      }
    });
    std::copy_n(form.data, form.size(), this->t.data);
    for (Index j = 0; j < n; ++j) {
      if constexpr (!is_complex<T>) values[j] = {parts[j], parts[n + j]};
      double size = 0;
      Index mixed = 0;
      for (Index i = 0; i < n; ++i) {
        const T entry = z(i, j) = vectors(places[i], j);
        size += std::norm(entry) * sizes.lines[i], mixed += entry != T(0);
      }
      this->noise[j] = mixed > 1 ? size : -size;
    }
    this->triangularize(values);
    return converged;
  }

  const Matrix<T> z;
};

}  // namespace xla_linalg::lapack
